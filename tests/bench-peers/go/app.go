package main

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

var appVersion = schema.GroupVersion{Group: "bench.example.com", Version: "v1"}

func init() {
	scheme.Scheme.AddKnownTypes(appVersion, &App{}, &AppList{})
	metav1.AddToGroupVersion(scheme.Scheme, appVersion)
}

// App is the custom resource of src/data/app.yaml.
type App struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              AppSpec   `json:"spec"`
	Status            AppStatus `json:"status,omitzero"`
}

type AppSpec struct {
	Image    string            `json:"image"`
	Replicas int32             `json:"replicas"`
	Env      []Variable        `json:"env"`
	Routes   []Route           `json:"routes"`
	Settings map[string]string `json:"settings"`
}

type Variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type Route struct {
	Host string `json:"host"`
	Path string `json:"path"`
	Port int32  `json:"port"`
}

type AppStatus struct {
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
	ObservedGeneration int64              `json:"observedGeneration"`
	Revision           string             `json:"revision"`
}

type AppList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []App `json:"items"`
}

func (app *App) copyInto(out *App) {
	*out = *app
	app.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Env = slices.Clone(app.Spec.Env)
	out.Spec.Routes = slices.Clone(app.Spec.Routes)
	out.Spec.Settings = maps.Clone(app.Spec.Settings)
	out.Status.Conditions = slices.Clone(app.Status.Conditions)
}

func (app *App) DeepCopyObject() runtime.Object {
	out := new(App)
	app.copyInto(out)
	return out
}

func (list *AppList) DeepCopyObject() runtime.Object {
	out := &AppList{TypeMeta: list.TypeMeta, Items: make([]App, len(list.Items))}
	list.ListMeta.DeepCopyInto(&out.ListMeta)
	for i := range list.Items {
		list.Items[i].copyInto(&out.Items[i])
	}
	return out
}
