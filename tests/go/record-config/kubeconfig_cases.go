package main

import (
	"encoding/binary"
	"strings"
)

const (
	server = "server: https://api.example.test:6443"
	caData = "certificate-authority-data: ${base64:ca.crt}"
	token  = "token: secret"
	bom    = "\ufeff"

	asJSON = `{
  "apiVersion": "v1",
  "kind": "Config",
  "current-context": "main",
  "clusters": [{"name": "c", "cluster": {"server": "https://api.example.test:6443"}}],
  "contexts": [{"name": "main", "context": {"cluster": "c", "user": "u", "namespace": "team"}}],
  "users": [{"name": "u", "user": {"token": "secret"}}]
}
`
)

var (
	basic = kubeconfig(server, token)
	// rival uses the same names as basic, with other values.
	rival = edit(kubeconfig("server: https://other.example.test", "token: other"), "team", "other")
)

func withUser(body ...string) string    { return kubeconfig(server, lines(body...)) }
func withCluster(body ...string) string { return kubeconfig(server+"\n"+lines(body...), token) }

func pair(certificate, key string) string {
	return lines("client-certificate-data: ${base64:"+certificate+"}", "client-key-data: ${base64:"+key+"}")
}

func kubeconfigCases(p pki) kubeconfigTable {
	var t kubeconfigTable
	t.contexts()
	t.syntax()
	t.encodings()
	t.merging()
	t.servers()
	t.credentials()
	t.authorities(p)
	t.clientCertificates(p)
	t.plugins()
	return t
}

func (t *kubeconfigTable) contexts() {
	noCurrent := edit(basic, "current-context: main", `current-context: ""`)
	dangling := edit(basic, "current-context: main", "current-context: gone")
	second := edit(basic, "contexts:\n", "contexts:\n- name: second\n  context: {cluster: c, namespace: two}\n")
	noUsers, _, _ := strings.Cut(basic, "users:")

	t.add("a token and a CA", withCluster(caData))
	t.add("empty current-context", noCurrent)
	t.add("empty current-context with --context", noCurrent).Context = "main"
	t.add("no current-context with --context", edit(basic, "current-context: main\n", "")).Context = "main"
	t.add("current-context names a missing context", dangling)
	t.add("current-context names a missing context, with --context", dangling).Context = "main"
	t.add("--context beside current-context", second).Context = "second"
	t.add("--context names a missing context", basic).Context = "gone"
	t.add("context names a missing cluster", edit(basic, "cluster: c", "cluster: gone"))
	t.add("context names a missing user", edit(basic, "user: u", "user: gone"))
	t.add("context names no user", edit(basic, "    user: u\n", ""))
	t.add("unused context is broken", edit(second, "{cluster: c,", "{cluster: gone,"))
	t.add("empty namespace", edit(basic, "team", `""`))
	t.add("null namespace", edit(basic, "team", "null"))
	t.add("no namespace", edit(basic, "    namespace: team\n", ""))
	t.add("namespace that is no DNS label", edit(basic, "team", "My_Team"))
	t.add("no users section", noUsers)
	t.add("null users section", noUsers+"users: null\n")
	t.add("users section as an empty map", noUsers+"users: {}\n")
	t.add("null user body", withUser(""))
	t.add("null entry among the users", basic+"- null\n")
	t.add("all sections null", "apiVersion: v1\nkind: Config\nclusters: null\ncontexts: null\nusers: null\npreferences: {}\n")
	t.add("null fields", kubeconfig(lines(server, "certificate-authority-data:", "insecure-skip-tls-verify: ~"), lines(token, "exec: null")))
	t.add("duplicate cluster names", edit(basic, "contexts:", "- name: c\n  cluster: {server: https://other.example.test}\ncontexts:"))
	t.add("duplicate context names", edit(second, "name: second", "name: main"))
	t.add("duplicate user names", basic+"- name: u\n  user: {token: other}\n")
}

func (t *kubeconfigTable) syntax() {
	t.add("no apiVersion or kind", edit(basic, "apiVersion: v1\nkind: Config\n", ""))
	t.add("another apiVersion", edit(basic, "apiVersion: v1", "apiVersion: v2"))
	t.add("another kind", edit(basic, "kind: Config", "kind: Secret"))
	t.add("unknown fields", kubeconfig(lines(server, "region: north"), lines(token, "team: [a]"))+"owner: {id: 1}\n")
	t.add("extensions", withCluster("extensions:", "- name: cluster_info", "  extension: {provider: local, version: 1}"))
	t.add("field in another case", withUser("Token: secret"))
	t.add("repeated key", withUser("token: first", "token: second"))
	t.add("repeated top-level key", edit(basic, "current-context: main", "current-context: gone\ncurrent-context: main"))
	t.add("repeated map", basic+"  user:\n    username: admin\n    password: secret\n")
	t.add("two files concatenated", basic+rival)
	t.add("several documents", basic+"---\n"+rival)
	t.add("broken second document", basic+"---\n[unclosed\n")
	t.add("empty first document", "---\n---\n"+basic)
	t.add("document markers", "%YAML 1.1\n---\n"+basic+"...\n")
	t.add("comments", "# staging\n"+withUser("# token: old", "token: sec#ret # new"))
	t.add("anchors and aliases", edit(edit(basic, "name: c", "name: &name c"), "cluster: c", "cluster: *name"))
	t.add("merge key", "shared: &shared\n  "+server+"\n  tls-server-name: shared.test\n"+kubeconfig("<<: *shared\ntls-server-name: own.test", token))
	t.add("JSON", asJSON)
	t.add("JSON indented with tabs", edit(asJSON, "  ", "\t"))
	t.add("JSON with a trailing comma", edit(asJSON, "]\n}", "],\n}"))
	t.add("JSON with a repeated key", edit(asJSON, `"token":`, `"token": "first", "token":`))
	t.add("JSON with escaped slashes", edit(asJSON, "//", `\/\/`))
	t.add("number as token", withUser("token: 123456"))
	t.add("quoted number as token", withUser(`token: "0123"`))
	t.add("number tagged as a string", withUser("token: !!str 123456"))
	t.add("number as namespace", edit(basic, "team", "2024"))
	t.add("number as context name", edit(basic, "main", "1"))
	t.add("date as namespace", edit(basic, "team", "2024-01-02"))
	t.add("true as password", withUser("username: admin", "password: true"))
	t.add("no as namespace", edit(basic, "team", "no"))
	t.add("yes as insecure", withCluster("insecure-skip-tls-verify: yes"))
	t.add("quoted true as insecure", withCluster(`insecure-skip-tls-verify: "true"`))
	t.add("1 as insecure", withCluster("insecure-skip-tls-verify: 1"))
}

func (t *kubeconfigTable) encodings() {
	crlf := edit(basic, "\n", "\r\n")
	t.add("CRLF", crlf)
	t.add("CR alone", edit(basic, "\n", "\r"))
	t.add("no final line end", strings.TrimSuffix(basic, "\n"))
	t.add("trailing spaces and blank lines", edit(basic, "\n", "  \n\n"))
	t.add("whole file indented", indent(basic, "    "))
	t.add("indented with tabs", edit(basic, "    ", "\t"))
	t.add("tabs around a value", withUser("token:\tsecret\t"))
	t.add("indented with no-break spaces", edit(basic, "    ", strings.Repeat("\u00a0", 4)))
	t.add("curly quotes", withUser("token: “secret”"))
	t.add("names outside ASCII", edit(basic, "main", "prüfung-本番"))
	t.add("UTF-8 with a byte-order mark", bom+crlf)
	t.add("JSON with a byte-order mark", bom+asJSON)
	t.addBytes("UTF-16LE with a byte-order mark", inUTF16(bom+crlf, binary.LittleEndian))
	t.addBytes("UTF-16BE with a byte-order mark", inUTF16(bom+basic, binary.BigEndian))
	t.addBytes("UTF-16LE with no byte-order mark", inUTF16(basic, binary.LittleEndian))
	t.addBytes("JSON in UTF-16LE", inUTF16(bom+asJSON, binary.LittleEndian))
	t.addBytes("Latin-1 in a comment", []byte("# pr\xfcfung\n"+basic))
	t.add("trailing NUL", basic+"\x00")
	t.add("terminal colour codes", "\x1b[32m"+basic+"\x1b[0m")
	t.add("pasted with its command", "$ kubectl config view --raw\n"+basic)
	t.add("empty file", "")
	t.add("only a comment", "# nothing yet\n")
}

func (t *kubeconfigTable) merging() {
	const home = "home/.kube/config"
	noUsers, users, _ := strings.Cut(basic, "users:")
	two := func(name, a, b string) *kubeconfigCase {
		return t.addBare(name).with("a/config", a).with("b/config", b).list("a/config:b/config")
	}
	two("same names in two files", basic, rival)
	two("same cluster in two files with different fields", basic, withCluster(caData, "tls-server-name: b.test"))
	two("same user in two files with different fields", withUser("as: admin"), basic)
	two("user in the second file", noUsers, "users:"+users)
	two("current-context in both files", "current-context: second\ncontexts:\n- name: second\n  context: {cluster: c, namespace: two}\n", basic)
	two("empty current-context in the first file", `current-context: ""`, basic)
	two("empty file in the list", "", basic)
	two("malformed file in the list", basic, "[unclosed")
	two("paths are relative to the file that holds them", edit(noUsers, server, server+"\n    certificate-authority: ca.crt"), "users:"+edit(users, token, "tokenFile: token")).
		with("a/ca.crt", "${pem:ca.crt}").with("b/ca.crt", "${pem:other-ca.crt}").with("a/token", "from-a").with("b/token", "from-b")
	t.addBare("missing file in the list").with("config", basic).list("gone:config")
	t.addBare("empty and repeated entries in the list").with("config", basic).list(":config::config:")
	t.addBare("directory in the list").with("a/config", basic).list("a:a/config")
	t.addBare("only missing files in the list").with(home, basic).list("gone")
	t.addBare("tilde in the list").with(home, basic).list("~/.kube/config")
	t.addBare("no KUBECONFIG").with(home, basic)
	t.addBare("empty KUBECONFIG").with(home, basic).list("")
	t.addBare("no file anywhere")
	t.add("explicit path beside KUBECONFIG", basic).with("other", rival).list("other")
	t.addBare("missing explicit path").with("config", basic).list("config").Path = "gone"
}

func (t *kubeconfigTable) servers() {
	at := func(address string) string { return kubeconfig("server: "+address, token) }
	t.add("server with a trailing slash", at("https://api.example.test:6443/"))
	t.add("server with a path prefix", at("https://api.example.test/k8s/clusters/c-1"))
	t.add("server with a path prefix and a trailing slash", at("https://api.example.test/k8s/clusters/c-1/"))
	t.add("server with a path prefix and a query", at("https://api.example.test/k8s?x=1"))
	t.add("server with no scheme", at("api.example.test:6443"))
	t.add("server with no scheme and a CA", kubeconfig(lines("server: api.example.test:6443", caData), token))
	t.add("server with no scheme and a path", at("api.example.test:6443/k8s"))
	t.add("server in upper case", at("HTTPS://API.Example.Test:6443"))
	t.add("server as an IPv6 address", at("https://[2001:db8::1]:6443"))
	t.add("server with a trailing space", at(`"https://api.example.test:6443 "`))
	t.add("server with an unknown scheme", at("tcp://api.example.test:6443"))
	t.add("server with credentials", kubeconfig("server: https://admin:secret@api.example.test", "{}"))
	t.add("empty server", at(`""`))
	t.add("token for an http server", at("http://api.example.test:8080"))
	t.add("token for an http server on loopback", at("http://127.0.0.1:8080"))
	t.add("basic auth and impersonation for an http server", kubeconfig("server: http://api.example.test", "username: admin\npassword: secret\nas: viewer"))
	t.add("tls-server-name", withCluster(caData, "tls-server-name: kubernetes.default"))
	t.add("proxy-url", withCluster("proxy-url: socks5://proxy.test:1080"))
	t.add("empty proxy-url and tls-server-name", withCluster(`proxy-url: ""`, `tls-server-name: ""`))
	t.add("proxy-url with no scheme", withCluster("proxy-url: proxy.test:3128"))
}

func (t *kubeconfigTable) credentials() {
	fromFile := withUser("tokenFile: token")
	t.add("token as a literal block", withUser("token: |", "  secret"))
	t.add("token as a stripped block", withUser("token: |-", "  secret"))
	t.add("token folded over lines", withUser("token: sec", "  ret"))
	t.add("token with a control character", withUser(`token: "sec\x01ret"`))
	t.add("empty token", withUser(`token: ""`))
	t.add("tokenFile", fromFile).with("kube/token", "from-file")
	t.add("tokenFile with a line end", fromFile).with("kube/token", "from-file\n")
	t.add("tokenFile with spaces and CRLF", fromFile).with("kube/token", " from-file \r\n")
	t.add("tokenFile with two lines", fromFile).with("kube/token", "one\ntwo\n")
	t.add("tokenFile with a byte-order mark", fromFile).with("kube/token", bom+"from-file")
	t.add("empty tokenFile", fromFile).with("kube/token", "")
	t.add("missing tokenFile", fromFile)
	t.add("token beside tokenFile", withUser(token, "tokenFile: token")).with("kube/token", "from-file")
	t.add("token beside a missing tokenFile", withUser(token, "tokenFile: token"))
	t.add("empty token beside tokenFile", withUser(`token: ""`, "tokenFile: token")).with("kube/token", "from-file")
	t.add("basic auth", withUser("username: admin", `password: "sé:cret"`))
	t.add("username with no password", withUser("username: admin"))
	t.add("password with no username", withUser("password: secret"))
	t.add("basic auth beside a token", withUser(token, "username: admin", "password: secret"))
	t.add("impersonation", withUser(token, "as: viewer", `as-uid: "42"`, "as-groups: [dev, ops]", "as-user-extra:", "  example.test/scopes: [read, list]"))
	t.add("impersonated groups with no user", withUser(token, "as-groups: [dev]"))
	t.add("impersonated user with a line end", withUser(token, "as: |", "  viewer"))
	t.add("unknown auth-provider", withUser("auth-provider: {name: unknown}"))
}

func (t *kubeconfigTable) authorities(p pki) {
	const key, caFile = "certificate-authority-data: ", "certificate-authority: ca.crt"
	encoded := p.base64("ca.crt")
	inFile := func(name, content string) { t.add(name, withCluster(caFile)).with("kube/ca.crt", content) }

	t.add("base64 wrapped in a literal block", withCluster(key+"|", wrap(encoded)))
	t.add("base64 wrapped in a literal block with CRLF", edit(withCluster(key+"|", wrap(encoded)), "\n", "\r\n"))
	t.add("base64 wrapped in a folded block", withCluster(key+">", wrap(encoded)))
	t.add("base64 wrapped in a plain scalar", withCluster(key, wrap(encoded)))
	t.add("base64 with no padding", withUser("client-certificate-data: "+edit(p.base64("p256.crt"), "=", ""), "client-key-data: ${base64:p256-pkcs8.key}"))
	t.add("PEM in place of base64", withCluster(key+"|", indent(string(p["ca.crt"]), "  ")))
	t.add("CA data omitted by kubectl config view", withCluster(key+"DATA+OMITTED"))
	t.add("empty CA data", withCluster(key+`""`))
	t.add("empty CA data beside a path", withCluster(key+`""`, caFile)).with("kube/ca.crt", "${pem:ca.crt}")
	t.add("CA data beside an empty path", withCluster(caData, `certificate-authority: ""`))
	t.add("CA data beside a path", withCluster(caData, caFile)).with("kube/ca.crt", "${pem:other-ca.crt}")
	t.add("CA at an absolute path", withCluster("certificate-authority: ${dir}/tls/ca.crt")).with("tls/ca.crt", "${pem:ca.crt}")
	t.add("CA in a parent directory", withCluster("certificate-authority: ../my tls/ca.crt")).with("my tls/ca.crt", "${pem:ca.crt}")
	t.add("CA path with a tilde", withCluster("certificate-authority: ~/ca.crt")).with("home/ca.crt", "${pem:ca.crt}")
	t.add("CA only in the working directory", withCluster(caFile)).with("ca.crt", "${pem:ca.crt}")
	inFile("CA bundle with text between", "# old\n${pem:ca.crt}\nsubject=new\n${pem:other-ca.crt}")
	inFile("CA bundle with a broken certificate", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n${pem:ca.crt}")
	inFile("CA file with CRLF", edit(string(p["ca.crt"]), "\n", "\r\n"))
	inFile("CA file with a byte-order mark", bom+"${pem:ca.crt}")
	inFile("CA file with no certificate", "${pem:p256-pkcs8.key}")
	inFile("empty CA file", "")
	t.add("insecure", withCluster("insecure-skip-tls-verify: true"))
	t.add("insecure beside a CA", withCluster(caData, "insecure-skip-tls-verify: true"))
	t.add("insecure false beside a CA", withCluster(caData, "insecure-skip-tls-verify: false"))
}

func (t *kubeconfigTable) clientCertificates(p pki) {
	const paths = "client-certificate: client.crt\nclient-key: client.key"
	usual := pair("p256.crt", "p256-sec1.key")
	inFiles := func(name, user, certificate, key string) {
		t.add(name, withUser(user)).with("kube/client.crt", certificate).with("kube/client.key", key)
	}
	const certificate, key = "${pem:p256.crt}", "${pem:p256-sec1.key}"

	t.add("RSA key as PKCS#1", withUser(pair("rsa.crt", "rsa-pkcs1.key")))
	t.add("RSA key as PKCS#8", withUser(pair("rsa.crt", "rsa-pkcs8.key")))
	t.add("P-256 key as SEC1", withUser(usual))
	t.add("P-256 key as SEC1 after its parameters", withUser(pair("p256.crt", "p256-sec1-with-parameters.key")))
	t.add("P-256 key as PKCS#8", withUser(pair("p256.crt", "p256-pkcs8.key")))
	t.add("P-384 key", withUser(pair("p384.crt", "p384-pkcs8.key")))
	t.add("P-521 key as SEC1", withUser(pair("p521.crt", "p521-sec1.key")))
	t.add("P-521 key as PKCS#8", withUser(pair("p521.crt", "p521-pkcs8.key")))
	t.add("Ed25519 key", withUser(pair("ed25519.crt", "ed25519-pkcs8.key")))
	t.add("encrypted key", withUser(pair("p256.crt", "p256-encrypted.key")))
	t.add("X.509 v1 client certificate", withUser(pair("p256-v1.crt", "p256-sec1.key")))
	t.add("key of another certificate", withUser(pair("p256.crt", "p384-pkcs8.key")))
	t.add("client certificate with no key", withUser("client-certificate-data: ${base64:p256.crt}"))
	t.add("client key with no certificate", withUser("client-key-data: ${base64:p256-sec1.key}"))
	t.add("client certificate beside a token", withUser(usual, token))
	t.add("client certificate and key wrapped over lines", withUser("client-certificate-data: |", wrap(p.base64("p256.crt")), "client-key-data: |", wrap(p.base64("p256-sec1.key"))))
	t.add("client certificate as data and key as a file", withUser("client-certificate-data: ${base64:p256.crt}", "client-key: client.key")).with("kube/client.key", key)
	t.add("missing client certificate and key files", withUser(paths))
	inFiles("client certificate and key as files", paths, certificate, key)
	inFiles("client certificate with its chain", paths, certificate+"${pem:ca.crt}", key)
	inFiles("client certificate and key in the same PEM", paths, key+certificate, key+certificate)
	inFiles("key file of another certificate", paths, certificate, "${pem:rsa-pkcs1.key}")
	inFiles("SEC1 key labelled as PKCS#8", paths, certificate, edit(string(p["p256-sec1.key"]), "EC PRIVATE", "PRIVATE"))
	inFiles("empty client data beside paths", lines(paths, `client-certificate-data: ""`, `client-key-data: ""`), certificate, key)
	inFiles("client data beside paths", lines(paths, usual), certificate, key)
}

func (t *kubeconfigTable) plugins() {
	const v1, beta = "apiVersion: client.authentication.k8s.io/v1", "apiVersion: client.authentication.k8s.io/v1beta1"
	const command = "command: example-login"
	exec := func(body ...string) string { return "exec:\n" + indent(lines(body...), "  ") }

	t.add("exec with args and env", withUser(exec(v1, command, "interactiveMode: Never", `args: [get-token, "--for=a b", ""]`, "env:", "- {name: PROFILE, value: dev}", `- {name: EMPTY, value: ""}`)))
	t.add("exec with null args and env", withUser(exec(beta, command, "args: null", "env: null", "provideClusterInfo: true")))
	t.add("exec with a relative command", withUser(exec(beta, "command: ./bin/example-login")))
	t.add("exec with a relative command and no dot", withUser(exec(beta, "command: bin/example-login")))
	t.add("exec v1 with no interactiveMode", withUser(exec(v1, command)))
	t.add("exec v1alpha1", withUser(exec("apiVersion: client.authentication.k8s.io/v1alpha1", command, "interactiveMode: Never")))
	t.add("exec with no apiVersion", withUser(exec(command, "interactiveMode: Never")))
	t.add("exec with no command", withUser(exec(beta)))
	t.add("exec with a number among its args", withUser(exec(beta, command, "args: [--port, 8000]")))
	t.add("exec with a variable that has no value", withUser(exec(beta, command, "env: [{name: PROFILE}]")))
	t.add("exec beside a token", withUser(token, exec(beta, command)))
	t.add("exec beside a client certificate", withUser(pair("p256.crt", "p256-sec1.key"), exec(beta, command)))
	t.add("exec for an http server", kubeconfig("server: http://api.example.test", exec(beta, command)))
}
