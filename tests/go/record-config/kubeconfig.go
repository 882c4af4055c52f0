package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

type kubeconfigCase struct {
	Name    string            `json:"name"`
	Files   map[string]file   `json:"files"`
	Path    string            `json:"path,omitempty"`
	List    *string           `json:"kubeconfig_env,omitempty"`
	Context string            `json:"context,omitempty"`
	Verdict kubeconfigVerdict `json:"verdict"`
}

// file is text with placeholders, or exact bytes.
type file struct {
	Text  *string `json:"text,omitempty"`
	Bytes []byte  `json:"base64,omitempty"`
}

type kubeconfigVerdict struct {
	Refused  *refusal    `json:"refused,omitempty"`
	Accepted *connection `json:"accepted,omitempty"`
}

type refusal struct {
	Stage stage  `json:"stage"`
	Error string `json:"error"`
}

type stage string

const (
	loading           stage = "load"
	buildingTransport stage = "transport"
	requesting        stage = "request"
)

type connection struct {
	URL           string              `json:"url"`
	Namespace     string              `json:"namespace"`
	Headers       map[string][]string `json:"headers,omitempty"`
	CA            *[]string           `json:"ca,omitempty"`
	Certificates  []string            `json:"client_certificates,omitempty"`
	Key           string              `json:"client_key,omitempty"`
	Insecure      bool                `json:"insecure,omitempty"`
	TLSServerName string              `json:"tls_server_name,omitempty"`
	ProxyURL      string              `json:"proxy_url,omitempty"`
	Exec          *plugin             `json:"exec,omitempty"`
}

type plugin struct {
	Command    string                    `json:"command"`
	Args       []string                  `json:"args,omitempty"`
	Env        []clientcmdapi.ExecEnvVar `json:"env,omitempty"`
	APIVersion string                    `json:"api_version"`
	Used       bool                      `json:"used"`
}

type kubeconfigQuestion struct {
	Path, Context string
	PKI           pki
}

// record lays the case out in a new directory and fills in its verdict.
func (c *kubeconfigCase) record(p pki) error {
	temp, err := os.MkdirTemp("", "record-config")
	if err != nil {
		return err
	}
	defer os.RemoveAll(temp)
	// The child sees its working directory with links resolved.
	dir, err := filepath.EvalSymlinks(temp)
	if err != nil {
		return err
	}
	for name, f := range c.Files {
		if err := f.write(p, dir, name); err != nil {
			return err
		}
	}
	env := map[string]string{"HOME": filepath.Join(dir, "home")}
	if c.List != nil {
		env["KUBECONFIG"] = *c.List
	}
	var verdict json.RawMessage
	if err := ask(kubeconfigKind, dir, env, kubeconfigQuestion{c.Path, c.Context, p}, &verdict); err != nil {
		return err
	}
	return json.Unmarshal([]byte(strings.ReplaceAll(string(verdict), dir, "${dir}")), &c.Verdict)
}

func (f file) write(p pki, dir, name string) error {
	content := f.Bytes
	if f.Text != nil {
		text, err := p.expand(*f.Text, dir)
		if err != nil {
			return err
		}
		content = []byte(text)
	}
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o600)
}

func judgeKubeconfig(q kubeconfigQuestion) (kubeconfigVerdict, error) {
	refuse := func(at stage, err error) (kubeconfigVerdict, error) {
		return kubeconfigVerdict{Refused: &refusal{at, err.Error()}}, nil
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = q.Path
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: q.Context})
	config, err := loader.ClientConfig()
	if err != nil {
		return refuse(loading, err)
	}
	var c connection
	if c.Namespace, _, err = loader.Namespace(); err != nil {
		return refuse(loading, err)
	}
	if _, err := rest.TransportFor(config); err != nil {
		return refuse(buildingTransport, err)
	}

	if exec := config.ExecProvider; exec != nil {
		settings, err := config.TransportConfig()
		if err != nil {
			return refuse(buildingTransport, err)
		}
		// client-go installs this callback exactly when it will ask the plugin for credentials.
		c.Exec = &plugin{exec.Command, exec.Args, exec.Env, exec.APIVersion, settings.HasCertCallback()}
		config.ExecProvider = nil // The steps below would run it.
	}

	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return refuse(buildingTransport, err)
	}
	certificate := &tls.Certificate{}
	if tlsConfig != nil && tlsConfig.GetClientCertificate != nil {
		// A pair of files is parsed only now, as in a handshake.
		if certificate, err = tlsConfig.GetClientCertificate(&tls.CertificateRequestInfo{}); err != nil {
			return refuse(requesting, err)
		}
	}
	request, err := send(config)
	if err != nil {
		return refuse(requesting, err)
	}

	c.describeRequest(request)
	if config.Proxy != nil {
		proxy, err := config.Proxy(request)
		if err != nil {
			return refuse(requesting, err)
		}
		c.ProxyURL = proxy.String()
	}
	if tlsConfig != nil {
		err = c.describeTLS(q.PKI, tlsConfig, certificate)
	}
	return kubeconfigVerdict{Accepted: &c}, err
}

func (c *connection) describeRequest(request *http.Request) {
	address := *request.URL
	address.User = nil // It travels in Authorization, if at all.
	c.URL = address.String()
	c.Headers = map[string][]string{}
	for name, values := range request.Header {
		if name == "Authorization" || strings.HasPrefix(name, "Impersonate-") {
			c.Headers[strings.ToLower(name)] = values
		}
	}
}

func (c *connection) describeTLS(p pki, config *tls.Config, client *tls.Certificate) (err error) {
	c.Insecure, c.TLSServerName = config.InsecureSkipVerify, config.ServerName
	if config.RootCAs != nil {
		names := []string{}
		// Subjects is deprecated only because it omits the system's roots, which this pool lacks.
		for _, subject := range config.RootCAs.Subjects() {
			name, err := p.certificate(subject)
			if err != nil {
				return err
			}
			names = append(names, name)
		}
		c.CA = &names
	}
	for _, der := range client.Certificate {
		certificate, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		name, err := p.certificate(certificate.RawSubject)
		if err != nil {
			return err
		}
		c.Certificates = append(c.Certificates, name)
	}
	if client.PrivateKey != nil {
		c.Key, err = p.key(client.PrivateKey)
	}
	return err
}

// send returns GET /version as it would leave the process. The request passes through client-go's
// wrappers and then a real http.Transport, which is what refuses a line end in a header.
func send(config *rest.Config) (*http.Request, error) {
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	client, err := rest.NewRESTClient(base, "", rest.ClientContentConfig{}, nil, nil)
	if err != nil {
		return nil, err
	}
	offline := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("record-config connects to nothing")
	}}
	offline.RegisterProtocol("http", fakeServer{})
	offline.RegisterProtocol("https", fakeServer{})
	wrapped, err := rest.HTTPWrappersForConfig(config, offline)
	if err != nil {
		return nil, err
	}
	response, err := (&http.Client{Transport: wrapped}).Get(client.Get().AbsPath("/version").URL().String())
	if err != nil {
		return nil, err
	}
	return response.Request, response.Body.Close()
}

type fakeServer struct{}

func (fakeServer) RoundTrip(request *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Request: request}, nil
}
