package main

import (
	"maps"
	"math/rand/v2"
)

type fields = map[string]any

type generator struct{ *rand.Rand }

type kind struct {
	apiVersion, name string
	objects          int
	fill             func(g generator) (spec, status fields)
}

var kinds = []kind{
	{"apps/v1", "Deployment", 200, func(g generator) (fields, fields) {
		spec, status := g.counts("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
		spec["progressDeadlineSeconds"] = g.oneOf(nil, 600, 600, 2147483647)
		status["conditions"] = g.conditions(
			g.condition("Available"),
			g.condition("Progressing", "NewReplicaSetAvailable", "NewReplicaSetAvailable", "ReplicaSetUpdated", "ProgressDeadlineExceeded"),
		)
		return spec, status
	}},
	{"apps/v1", "StatefulSet", 200, func(g generator) (fields, fields) {
		spec, status := g.counts("replicas", "updatedReplicas", "readyReplicas", "currentReplicas")
		partitioned := fields{"type": "RollingUpdate", "rollingUpdate": fields{"partition": g.IntN(3)}}
		spec["updateStrategy"] = g.oneOf(nil, nil, fields{"type": "RollingUpdate"}, partitioned, partitioned, fields{"type": "OnDelete"})
		status["currentRevision"], status["updateRevision"] = "a", g.oneOf("a", "a", "b", nil)
		return spec, status
	}},
	{"apps/v1", "ReplicaSet", 100, func(g generator) (fields, fields) {
		spec, status := g.counts("replicas", "fullyLabeledReplicas", "readyReplicas", "availableReplicas")
		status["conditions"] = g.oneOf(nil, nil, g.conditions(g.condition("ReplicaFailure")))
		return spec, status
	}},
	{"apps/v1", "DaemonSet", 100, func(g generator) (fields, fields) {
		wanted, status := g.counts("currentNumberScheduled", "updatedNumberScheduled", "numberAvailable", "numberReady")
		status["desiredNumberScheduled"] = wanted["replicas"]
		return nil, status
	}},
	{"v1", "Pod", 140, func(g generator) (fields, fields) {
		waiting := fields{"waiting": fields{"reason": g.oneOf("CrashLoopBackOff", "ImagePullBackOff")}}
		return nil, fields{
			"phase":             g.oneOf("Pending", "Pending", "Running", "Running", "Running", "Succeeded", "Failed", "Unknown", nil),
			"conditions":        g.conditions(g.condition("Ready"), g.condition("PodScheduled", "Unschedulable", "Unschedulable", "SchedulingGated")),
			"containerStatuses": g.oneOf(nil, []any{fields{"name": "a", "state": fields{}}, fields{"name": "b", "state": waiting}}),
		}
	}},
	{"batch/v1", "Job", 50, func(g generator) (fields, fields) {
		conditions := g.oneOf(nil, g.conditions(g.condition("Complete"), g.condition("Failed")))
		return nil, fields{"conditions": conditions, "startTime": g.oneOf(nil, "2001-01-01T00:00:00Z")}
	}},
	{"apiextensions.k8s.io/v1", "CustomResourceDefinition", 50, func(g generator) (fields, fields) {
		return nil, fields{"conditions": g.conditions(g.condition("NamesAccepted"), g.condition("Established", "Installing", "NotAccepted"))}
	}},
	{"v1", "Service", 30, func(g generator) (fields, fields) {
		return fields{"type": g.oneOf(nil, "NodePort", "LoadBalancer", "LoadBalancer"), "clusterIP": g.oneOf(nil, "", "10.0.0.1")}, nil
	}},
	{"v1", "PersistentVolumeClaim", 20, func(g generator) (fields, fields) {
		return nil, fields{"phase": g.oneOf(nil, "Pending", "Bound", "Lost")}
	}},
	{"v1", "ConfigMap", 10, custom},
	{"v1", "Secret", 10, custom},
	{"batch/v1", "CronJob", 10, custom},
	{"policy/v1", "PodDisruptionBudget", 10, custom},
	{"v1", "Node", 10, custom},
	{"example.com/v1", "Deployment", 30, custom},
	{"example.com/v1", "Site", 150, custom},
}

// custom also makes statuses that follow no convention.
func custom(g generator) (fields, fields) {
	usual := g.conditions(g.condition("Ready"), g.condition("Ready"), g.condition("Reconciling"), g.condition("Stalled"))
	if g.IntN(2) == 0 {
		usual = g.conditions(g.condition("Ready"), g.condition("Synced"))
	}
	odd := g.oneOf(nil, "none", fields{}, []any{fields{"type": "Ready", "status": true}}, []any{fields{"type": "Ready"}})
	status := fields{"conditions": g.oneOf(usual, usual, usual, usual, usual, odd), "replicas": g.oneOf(nil, "many"), "phase": g.oneOf(nil, 1)}
	if g.IntN(30) == 0 {
		status["observedGeneration"] = "2"
	}
	return fields{"replicas": g.oneOf(nil, fields{})}, status
}

func (g generator) object(kind kind) fields {
	spec, filled := kind.fill(g)
	status := fields{"observedGeneration": g.mostly(2, nil, 1, 3)}
	maps.Copy(status, filled)
	metadata := fields{
		"generation":        g.mostly(2, nil),
		"deletionTimestamp": g.mostly(nil, nil, nil, "2001-01-01T00:00:00Z"),
	}
	if kind.name == "Pod" {
		// A Pod is given some time to be scheduled. These make the verdict the same on any day.
		metadata["creationTimestamp"] = g.oneOf(nil, "2001-01-01T00:00:00Z", "2999-01-01T00:00:00Z")
	}
	return withoutNils(fields{
		"apiVersion": kind.apiVersion,
		"kind":       kind.name,
		"metadata":   withoutNils(metadata),
		"spec":       withoutNils(spec),
		"status":     g.mostly(withoutNils(status), withoutNils(status), nil),
	})
}

// counts gives a spec with some replicas, and a status in which most counts have reached them.
func (g generator) counts(names ...string) (spec, status fields) {
	wanted := g.IntN(4)
	spec, status = fields{"replicas": g.mostly(wanted, nil)}, fields{}
	for _, name := range names {
		status[name] = g.mostly(wanted, nil, max(wanted-1, 0), wanted+1)
	}
	return spec, status
}

func (g generator) condition(conditionType string, reasons ...any) fields {
	condition := fields{"type": conditionType, "status": g.oneOf("True", "True", "True", "False", "False", "Unknown")}
	if len(reasons) > 0 {
		condition["reason"] = g.oneOf(reasons...)
	}
	return condition
}

// conditions gives most of them, in any order.
func (g generator) conditions(all ...fields) []any {
	some := []any{}
	for _, at := range g.Perm(len(all)) {
		if g.IntN(6) > 0 {
			some = append(some, all[at])
		}
	}
	return some
}

func (g generator) oneOf(choices ...any) any {
	return choices[g.IntN(len(choices))]
}

func (g generator) mostly(usual any, others ...any) any {
	if g.IntN(8) > 0 {
		return usual
	}
	return g.oneOf(others...)
}

func withoutNils(object fields) fields {
	kept := fields{}
	for name, value := range object {
		if value != nil {
			kept[name] = value
		}
	}
	return kept
}
