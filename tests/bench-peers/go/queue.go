package main

import (
	"context"
	"fmt"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"
)

// As in src/queue.rs.
const (
	cycledKeys = 1000
	producers  = 2
	consumers  = 8
)

func newQueue[K comparable]() workqueue.TypedRateLimitingInterface[K] {
	config := workqueue.TypedRateLimitingQueueConfig[K]{Name: "bench", MetricsProvider: queueMetrics{}}
	return workqueue.NewTypedRateLimitingQueueWithConfig(workqueue.DefaultTypedControllerRateLimiter[K](), config)
}

func keys(count int) []string {
	all := make([]string, count)
	for i := range all {
		all[i] = fmt.Sprintf("default/pod-%d", i)
	}
	return all
}

// queueAlone adds, gets and finishes one key after another.
func queueAlone(_ context.Context, j job) (result sample, err error) {
	queue, keys := newQueue[string](), keys(cycledKeys)
	result.Cost, err = j.measure(func() error {
		for i := range j.objects {
			queue.Add(keys[i%cycledKeys])
			key, _ := queue.Get()
			queue.Done(key)
			result.Checksum.Objects++
		}
		return nil
	})
	return result, err
}

// queueContended passes distinct keys from producers to workers.
func queueContended(_ context.Context, j job) (result sample, err error) {
	queue, keys := newQueue[string](), keys(j.objects)
	var adding, working sync.WaitGroup
	var counts [consumers]int
	for worker := range consumers {
		working.Go(func() {
			count := 0
			for key, closed := queue.Get(); !closed; key, closed = queue.Get() {
				queue.Done(key)
				count++
			}
			counts[worker] = count
		})
	}
	result.Cost, err = j.measure(func() error {
		for producer := range producers {
			adding.Go(func() {
				for _, key := range keys[len(keys)*producer/producers : len(keys)*(producer+1)/producers] {
					queue.Add(key)
				}
			})
		}
		adding.Wait()
		queue.ShutDown()
		working.Wait()
		return nil
	})
	for _, count := range counts {
		result.Checksum.Objects += count
	}
	return result, err
}

// queueMetrics gives a queue plain Prometheus series, the cheapest that it can have. Nothing scrapes them.
type queueMetrics struct{}

func gauge(name string) prometheus.Gauge {
	return prometheus.NewGauge(prometheus.GaugeOpts{Name: name})
}

func counter(name string) prometheus.Counter {
	return prometheus.NewCounter(prometheus.CounterOpts{Name: name})
}

func histogram(name string) prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Buckets: prometheus.ExponentialBuckets(1e-8, 10, 10)})
}

func (queueMetrics) NewDepthMetric(string) workqueue.GaugeMetric {
	return gauge("workqueue_depth")
}

func (queueMetrics) NewAddsMetric(string) workqueue.CounterMetric {
	return counter("workqueue_adds_total")
}

func (queueMetrics) NewLatencyMetric(string) workqueue.HistogramMetric {
	return histogram("workqueue_queue_duration_seconds")
}

func (queueMetrics) NewWorkDurationMetric(string) workqueue.HistogramMetric {
	return histogram("workqueue_work_duration_seconds")
}

func (queueMetrics) NewUnfinishedWorkSecondsMetric(string) workqueue.SettableGaugeMetric {
	return gauge("workqueue_unfinished_work_seconds")
}

func (queueMetrics) NewLongestRunningProcessorSecondsMetric(string) workqueue.SettableGaugeMetric {
	return gauge("workqueue_longest_running_processor_seconds")
}

func (queueMetrics) NewRetriesMetric(string) workqueue.CounterMetric {
	return counter("workqueue_retries_total")
}
