package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
)

// As in src/contender/tally.rs.
const (
	sentAnnotation = "bench-peers/sent"
	readyLine      = "ready"
)

// followUpdates is a controller of one worker: handlers queue keys, and each sync reads its Pod from the cache.
func followUpdates(ctx context.Context, j job) (result sample, err error) {
	if j.updates < 1 {
		return result, errors.New("--updates must be at least 1")
	}
	config, err := j.config()
	if err != nil {
		return result, err
	}
	informer, err := j.podInformer(config)
	if err != nil {
		return result, err
	}
	queue := newQueue[cache.ObjectName]()
	enqueue := func(object any) {
		if name, err := cache.DeletionHandlingObjectToName(object); err == nil {
			queue.Add(name)
		}
	}
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    enqueue,
		UpdateFunc: func(_, object any) { enqueue(object) },
		DeleteFunc: enqueue,
	})
	if err != nil {
		return result, err
	}

	// Older stamps are left from earlier runs.
	began := time.Now().UnixNano()
	pods := corelisters.NewPodLister(informer.GetIndexer())
	var waits []time.Duration
	syncNext := func() error {
		name, _ := queue.Get()
		defer queue.Done(name)
		pod, err := pods.Pods(name.Namespace).Get(name.Name)
		if err != nil {
			return err
		}
		if sent, err := strconv.ParseInt(pod.Annotations[sentAnnotation], 10, 64); err == nil && sent > began {
			result.Checksum.add(sumPod(pod))
			waits = append(waits, time.Since(time.Unix(0, sent)))
		}
		queue.Forget(name)
		return nil
	}

	go informer.RunWithContext(ctx)
	<-informer.HasSyncedChecker().Done()
	for range j.objects {
		if err := syncNext(); err != nil {
			return result, err
		}
	}
	fmt.Println(readyLine)
	result.Cost, err = j.measure(func() (err error) {
		for err == nil && len(waits) < j.updates {
			err = syncNext()
		}
		return err
	})
	if err != nil {
		return result, err
	}
	slices.Sort(waits)
	result.Delays = &delays{waits[len(waits)*50/100].Seconds(), waits[len(waits)*99/100].Seconds()}
	return result, nil
}
