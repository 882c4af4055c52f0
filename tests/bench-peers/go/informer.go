package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// What a shared informer factory gives every informer.
func byNamespace() cache.Indexers {
	return cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
}

func (j job) podInformer(config *rest.Config) (cache.SharedIndexInformer, error) {
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	clients, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return coreinformers.NewPodInformer(clients, j.namespace, 0, byNamespace()), nil
}

// appInformer is built as a generated clientset and informer would build it.
func (j job) appInformer(config *rest.Config) (cache.SharedIndexInformer, error) {
	config.GroupVersion, config.APIPath = &appVersion, "/apis"
	config.NegotiatedSerializer = rest.CodecFactoryForGeneratedClient(scheme.Scheme, scheme.Codecs).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, err
	}
	source := cache.NewListWatchFromClient(client, "apps", j.namespace, fields.Everything())
	return cache.NewSharedIndexInformer(source, &App{}, 0, byNamespace()), nil
}

func syncPods(ctx context.Context, j job) (sample, error) {
	return firstSync[corev1.Pod](ctx, j, j.podInformer, sumPod)
}

func syncApps(ctx context.Context, j job) (sample, error) {
	return firstSync[App](ctx, j, j.appInformer, sumApp)
}

func firstSync[T any](
	ctx context.Context, j job, build func(*rest.Config) (cache.SharedIndexInformer, error), sum func(*T) checksum,
) (result sample, err error) {
	config, err := j.config()
	if err != nil {
		return result, err
	}
	var lists listCounter
	config.Wrap(lists.wrap)
	informer, err := build(config)
	if err != nil {
		return result, err
	}
	names, err := j.names()
	if err != nil {
		return result, err
	}
	result.Cost, err = j.measure(func() error {
		go informer.RunWithContext(ctx)
		// WaitForCacheSync would add up to 100 ms, as it polls.
		<-informer.HasSyncedChecker().Done()
		for name := range names {
			object, found, err := informer.GetStore().GetByKey(j.namespace + "/" + name)
			if !found {
				return errors.Join(errors.New("a listed object is gone"), err)
			}
			result.Checksum.add(sum(object.(*T)))
		}
		return nil
	})
	if err != nil {
		return result, err
	}
	// client-go falls back to LIST without a word, and the row would then be wrongly named.
	if count := lists.count.Load(); (count > 0) != j.list {
		return result, fmt.Errorf("sent %d lists, with streaming lists set to %t", count, !j.list)
	}
	return result, nil
}

// listCounter counts the requests that are not watches.
type listCounter struct {
	next  http.RoundTripper
	count atomic.Int64
}

func (l *listCounter) wrap(next http.RoundTripper) http.RoundTripper {
	l.next = next
	return l
}

func (l *listCounter) RoundTrip(request *http.Request) (*http.Response, error) {
	if !request.URL.Query().Has("watch") {
		l.count.Add(1)
	}
	return l.next.RoundTrip(request)
}
