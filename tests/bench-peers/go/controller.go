package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// As in src/contender/controller.rs.
const workers = 8

// As watchkeep does, look again at an App whose children are not ready.
const betweenLooks = 30 * time.Second

const ownerIndex = "owner"

// reconciler gives each App a ConfigMap and a Deployment, prunes its ConfigMaps, and writes its status.
type reconciler struct {
	client.Client
	job
	lock      sync.Mutex
	settled   map[string]struct{}
	converged chan struct{}
}

func runController(ctx context.Context, j job) (result sample, err error) {
	config, err := j.config()
	if err != nil {
		return result, err
	}
	options := ctrl.Options{Cache: j.cacheOptions(), Metrics: metricsserver.Options{BindAddress: "0"}}
	manager, err := ctrl.NewManager(config, options)
	if err != nil {
		return result, err
	}
	r := &reconciler{Client: manager.GetClient(), job: j, settled: map[string]struct{}{}, converged: make(chan struct{})}
	result.Cost, err = j.measure(func() error {
		err := manager.GetFieldIndexer().IndexField(ctx, &corev1.ConfigMap{}, ownerIndex, ownerOf)
		if err != nil {
			return err
		}
		err = ctrl.NewControllerManagedBy(manager).
			For(&App{}).
			Owns(&corev1.ConfigMap{}).
			Owns(&appsv1.Deployment{}).
			WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
			Complete(r)
		if err != nil {
			return err
		}
		return runUntil(ctx, manager.Start, r.converged)
	})
	if err != nil {
		return result, err
	}
	if result.Requests, err = requestsSent(); err != nil {
		return result, err
	}
	apps, settings, deployments := AppList{}, corev1.ConfigMapList{}, appsv1.DeploymentList{}
	err = errors.Join(r.List(ctx, &apps), r.List(ctx, &settings), r.List(ctx, &deployments))
	result.Checksum.add(sumAll(apps.Items, sumApp))
	result.Checksum.add(sumAll(settings.Items, sumConfigMap))
	result.Checksum.add(sumAll(deployments.Items, sumDeployment))
	return result, err
}

func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var app App
	if err := r.Get(ctx, request.NamespacedName, &app); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	child := metav1.ObjectMeta{Namespace: app.Namespace, Name: app.Name}
	settings := &corev1.ConfigMap{ObjectMeta: child}
	if err := r.keep(ctx, &app, settings, func() { settings.Data = app.Spec.Settings }); err != nil {
		return ctrl.Result{}, err
	}
	deployment := &appsv1.Deployment{ObjectMeta: child}
	if err := r.keep(ctx, &app, deployment, func() { shape(&deployment.Spec, &app) }); err != nil {
		return ctrl.Result{}, err
	}
	if err := r.prune(ctx, &app); err != nil {
		return ctrl.Result{}, err
	}
	if r.report(&app, deployment) {
		if err := r.Status().Update(ctx, &app); err != nil {
			return ctrl.Result{}, err
		}
	} else {
		r.settle(app.Name)
	}
	if meta.IsStatusConditionTrue(app.Status.Conditions, "Ready") {
		return ctrl.Result{}, nil
	}
	return ctrl.Result{RequeueAfter: betweenLooks}, nil
}

func ownerOf(child client.Object) []string {
	if owner := metav1.GetControllerOf(child); owner != nil {
		return []string{string(owner.UID)}
	}
	return nil
}

func (r *reconciler) prune(ctx context.Context, app *App) error {
	var owned corev1.ConfigMapList
	err := r.List(ctx, &owned, client.InNamespace(app.Namespace), client.MatchingFields{ownerIndex: string(app.UID)})
	for i := range owned.Items {
		if owned.Items[i].Name != app.Name {
			err = errors.Join(err, r.Delete(ctx, &owned.Items[i]))
		}
	}
	return err
}

// report sets the status that watchkeep's sync_object would write, and tells whether that changed it.
func (r *reconciler) report(app *App, deployment *appsv1.Deployment) (changed bool) {
	status := &app.Status
	changed = status.Revision != r.revision || status.ObservedGeneration != app.Generation
	status.Revision, status.ObservedGeneration = r.revision, app.Generation
	set := func(name string, holds metav1.ConditionStatus, reason, message string) {
		condition := metav1.Condition{Type: name, Status: holds, Reason: reason, Message: message, ObservedGeneration: app.Generation}
		changed = meta.SetStatusCondition(&status.Conditions, condition) || changed
	}
	if exist := deployment.Status.Replicas; exist < app.Spec.Replicas {
		message := fmt.Sprintf("Deployment %s: %d of %d replicas exist", app.Name, exist, app.Spec.Replicas)
		set("Ready", metav1.ConditionFalse, "ChildNotReady", message)
		set("Reconciling", metav1.ConditionTrue, "ChildNotReady", message)
		return changed
	}
	set("Ready", metav1.ConditionTrue, "Synced", "")
	return meta.RemoveStatusCondition(&status.Conditions, "Reconciling") || changed
}

func (r *reconciler) keep(ctx context.Context, app *App, child client.Object, edit func()) error {
	_, err := ctrl.CreateOrUpdate(ctx, r.Client, child, func() error {
		child.SetLabels(app.Labels)
		edit()
		return ctrl.SetControllerReference(app, child, r.Scheme())
	})
	return err
}

// shape sets only the App's fields. Undoing the server's defaults would make every reconcile write.
func shape(spec *appsv1.DeploymentSpec, app *App) {
	selector := map[string]string{"app": app.Name}
	spec.Replicas = &app.Spec.Replicas
	spec.Selector = &metav1.LabelSelector{MatchLabels: selector}
	spec.Template.Labels = selector
	if len(spec.Template.Spec.Containers) != 1 {
		spec.Template.Spec.Containers = make([]corev1.Container, 1)
	}
	container := &spec.Template.Spec.Containers[0]
	container.Name, container.Image = "app", app.Spec.Image
	container.Env = make([]corev1.EnvVar, len(app.Spec.Env))
	for i, variable := range app.Spec.Env {
		container.Env[i] = corev1.EnvVar{Name: variable.Name, Value: variable.Value}
	}
}

// settle notes that a reconcile found the App's status already written.
func (r *reconciler) settle(name string) {
	r.lock.Lock()
	defer r.lock.Unlock()
	before := len(r.settled)
	r.settled[name] = struct{}{}
	if before < r.objects && len(r.settled) == r.objects {
		close(r.converged)
	}
}

func requestsSent() (sent float64, err error) {
	families, err := metrics.Registry.Gather()
	for _, family := range families {
		if family.GetName() == "rest_client_requests_total" {
			for _, series := range family.GetMetric() {
				sent += series.GetCounter().GetValue()
			}
		}
	}
	return sent, err
}
