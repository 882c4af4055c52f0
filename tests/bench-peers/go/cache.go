package main

import (
	"context"
	"errors"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func init() {
	// The Rust contenders log nothing either.
	ctrl.SetLogger(logr.Discard())
}

// cacheOptions drops managedFields, as watchkeep does. controller-runtime picks protobuf by itself.
func (j job) cacheOptions() cache.Options {
	return cache.Options{
		DefaultNamespaces: map[string]cache.Config{j.namespace: {}},
		DefaultTransform:  cache.TransformStripManagedFields(),
	}
}

func syncCache(ctx context.Context, j job) (result sample, err error) {
	config, err := j.config()
	if err != nil {
		return result, err
	}
	pods, err := cache.New(config, j.cacheOptions())
	if err != nil {
		return result, err
	}
	informer, err := pods.GetInformer(ctx, &corev1.Pod{})
	if err != nil {
		return result, err
	}
	names, err := j.names()
	if err != nil {
		return result, err
	}
	result.Cost, err = j.measure(func() error {
		if err := runUntil(ctx, pods.Start, informer.HasSyncedChecker().Done()); err != nil {
			return err
		}
		var pod corev1.Pod
		for name := range names {
			key := client.ObjectKey{Namespace: j.namespace, Name: name}
			if err := pods.Get(ctx, key, &pod, client.UnsafeDisableDeepCopy); err != nil {
				return err
			}
			result.Checksum.add(sumPod(&pod))
		}
		return nil
	})
	return result, err
}

// runUntil returns once done is closed, and leaves start running.
func runUntil(ctx context.Context, start func(context.Context) error, done <-chan struct{}) error {
	ended := make(chan error, 1)
	go func() { ended <- start(ctx) }()
	select {
	case <-done:
		return nil
	case err := <-ended:
		return errors.Join(errors.New("it stopped early"), err)
	}
}
