package main

import (
	"fmt"
	"net/http"
	"net/url"

	"golang.org/x/net/http/httpproxy"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

type proxyCase struct {
	Name     string            `json:"name"`
	Env      map[string]string `json:"env"`
	Server   string            `json:"server"`
	ProxyURL string            `json:"proxy_url,omitempty"`
	proxyVerdicts
}

type proxyVerdicts struct {
	ClientGo  route `json:"verdict"`
	HTTPProxy route `json:"httpproxy"`
}

// route has exactly one field set.
type route struct {
	Proxy  string `json:"proxy,omitempty"`
	Direct bool   `json:"direct,omitempty"`
	Error  string `json:"error,omitempty"`
}

func routeOf(proxy *url.URL, err error) route {
	switch {
	case err != nil:
		return route{Error: err.Error()}
	case proxy == nil:
		return route{Direct: true}
	default:
		return route{Proxy: proxy.String()}
	}
}

func (c *proxyCase) record() error {
	return ask(proxyKind, "", c.Env, c, &c.proxyVerdicts)
}

// judgeProxy asks the transport that client-go builds, as its choice of proxy function depends on the config.
func judgeProxy(c proxyCase) (proxyVerdicts, error) {
	request, err := http.NewRequest(http.MethodGet, c.Server, nil)
	if err != nil {
		return proxyVerdicts{}, err
	}
	verdicts := proxyVerdicts{HTTPProxy: routeOf(httpproxy.FromEnvironment().ProxyFunc()(request.URL))}

	// With no TLS setting at all, client-go would use http.DefaultTransport. Real clusters have one.
	cluster := clientcmdapi.Cluster{Server: c.Server, ProxyURL: c.ProxyURL, InsecureSkipTLSVerify: true}
	config, err := clientcmd.NewDefaultClientConfig(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"c": &cluster},
		Contexts:       map[string]*clientcmdapi.Context{"main": {Cluster: "c"}},
		CurrentContext: "main",
	}, &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		verdicts.ClientGo = routeOf(nil, err)
		return verdicts, nil
	}
	layer, err := rest.TransportFor(config)
	if err != nil {
		return verdicts, err
	}
	for {
		switch t := layer.(type) {
		case *http.Transport:
			verdicts.ClientGo = routeOf(t.Proxy(request))
			return verdicts, nil
		case interface{ WrappedRoundTripper() http.RoundTripper }:
			layer = t.WrappedRoundTripper()
		default:
			return verdicts, fmt.Errorf("cannot find the http.Transport inside %T", t)
		}
	}
}
