package main

import (
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// checksum is that of src/checksum.rs, over the same fields in the same order.
type checksum struct {
	Objects  int    `json:"objects"`
	Metadata uint64 `json:"metadata"`
	State    uint64 `json:"state"`
	Content  uint64 `json:"content"`
}

func (c *checksum) add(other checksum) {
	c.Objects += other.Objects
	c.Metadata += other.Metadata
	c.State += other.State
	c.Content += other.Content
}

// digest is 64-bit FNV-1a. Unlike hash/fnv it allocates nothing, which would count against Go in the updates.
type digest uint64

const empty digest = 0xcbf29ce484222325

func (d digest) text(texts ...string) digest {
	const prime, end = 0x100000001b3, 0xff
	for _, text := range texts {
		for i := range len(text) {
			d = (d ^ digest(text[i])) * prime
		}
		d = (d ^ end) * prime
	}
	return d
}

func (d digest) number(number int64) digest {
	return d.text(strconv.FormatInt(number, 10))
}

// entries does not depend on the map's order, so it needs no sorting.
func entries(all map[string]string) (sum uint64) {
	for key, value := range all {
		sum += uint64(empty.text(key, value))
	}
	return sum
}

func sumOf(meta *metav1.ObjectMeta, state digest, content uint64) checksum {
	return checksum{1, uint64(empty.text(meta.Name)) + entries(meta.Labels), uint64(state), content}
}

func (d digest) containers(containers []corev1.Container) digest {
	for i := range containers {
		d = d.text(containers[i].Name, containers[i].Image)
		for _, variable := range containers[i].Env {
			d = d.text(variable.Name, variable.Value)
		}
	}
	return d
}

func sumPod(pod *corev1.Pod) checksum {
	content := empty.containers(pod.Spec.Containers)
	for i := range pod.Status.ContainerStatuses {
		status := &pod.Status.ContainerStatuses[i]
		content = content.text(status.ContainerID).number(int64(status.RestartCount))
	}
	return sumOf(&pod.ObjectMeta, empty.text(pod.Spec.NodeName, string(pod.Status.Phase)), uint64(content))
}

func sumApp(app *App) checksum {
	content := empty.text(app.Spec.Image).number(int64(app.Spec.Replicas))
	for _, variable := range app.Spec.Env {
		content = content.text(variable.Name, variable.Value)
	}
	for _, route := range app.Spec.Routes {
		content = content.text(route.Host, route.Path).number(int64(route.Port))
	}
	state := empty.text(app.Status.Revision)
	for _, condition := range app.Status.Conditions {
		state = state.text(condition.Type, condition.Message)
	}
	return sumOf(&app.ObjectMeta, state, uint64(content)+entries(app.Spec.Settings))
}

func owners(meta *metav1.ObjectMeta) digest {
	d := empty
	for _, owner := range meta.OwnerReferences {
		d = d.text(owner.Kind, owner.Name)
	}
	return d
}

func sumConfigMap(settings *corev1.ConfigMap) checksum {
	return sumOf(&settings.ObjectMeta, owners(&settings.ObjectMeta), entries(settings.Data))
}

func sumDeployment(deployment *appsv1.Deployment) checksum {
	content := empty.containers(deployment.Spec.Template.Spec.Containers).number(int64(*deployment.Spec.Replicas))
	return sumOf(&deployment.ObjectMeta, owners(&deployment.ObjectMeta), uint64(content))
}

func sumAll[T any](items []T, sum func(*T) checksum) (total checksum) {
	for i := range items {
		total.add(sum(&items[i]))
	}
	return total
}
