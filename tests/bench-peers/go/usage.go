package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The types of src/contender/mod.rs and src/usage.rs. Times are in seconds, and memory is in MiB.
type sample struct {
	Cost     cost     `json:"cost"`
	Checksum checksum `json:"checksum"`
	Delays   *delays  `json:"delays,omitempty"`
	Requests float64  `json:"requests,omitempty"`
}

type cost struct {
	Wall         float64  `json:"wall"`
	CPU          float64  `json:"cpu"`
	ServerCPU    *float64 `json:"server_cpu,omitempty"`
	MemoryBefore float64  `json:"memory_before"`
	MemoryPeak   float64  `json:"memory_peak"`
}

type delays struct {
	P50 float64 `json:"p50"`
	P99 float64 `json:"p99"`
}

// measure reads the same counters as the Rust side's Meter, before and after work.
func (j job) measure(work func() error) (cost, error) {
	errReset := os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)
	before, errBefore := memory("VmRSS:")
	serverBefore, errServer := cpuOf(j.serverPID)
	cpuBefore, errCPU := cpuOf(0)
	if err := errors.Join(errReset, errBefore, errServer, errCPU); err != nil {
		return cost{}, err
	}
	began := time.Now()
	if err := work(); err != nil {
		return cost{}, err
	}
	wall := time.Since(began).Seconds()
	cpu, errCPU := cpuOf(0)
	server, errServer := cpuOf(j.serverPID)
	peak, errPeak := memory("VmHWM:")
	used := cost{Wall: wall, CPU: cpu - cpuBefore, MemoryBefore: before, MemoryPeak: peak}
	if j.serverPID != 0 {
		used.ServerCPU = new(server - serverBefore)
	}
	return used, errors.Join(errCPU, errServer, errPeak)
}

// cpuOf returns the user and system time of a process. 0 is this one.
func cpuOf(pid int) (float64, error) {
	// The id that clock_getcpuclockid(3) gives, which Go has no call for.
	clock := int32(^pid<<3 | 2)
	var now unix.Timespec
	if err := unix.ClockGettime(clock, &now); err != nil {
		return 0, fmt.Errorf("cannot read the CPU time of process %d: %w", pid, err)
	}
	return time.Duration(now.Nano()).Seconds(), nil
}

func memory(field string) (float64, error) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), field)
	var kib float64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0, fmt.Errorf("the process's status has no %s %w", field, err)
	}
	return kib / 1024, nil
}
