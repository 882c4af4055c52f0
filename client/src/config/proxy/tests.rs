//! Replays client-go's choice of proxy, as recorded in `tests/vectors/proxies.json`.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::*;

#[derive(Deserialize)]
struct Case {
    name: String,
    env: HashMap<String, String>,
    server: String,
    proxy_url: Option<String>,
    verdict: Verdict,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Proxy(String),
    Direct(bool),
    Error(String),
}

enum Ours {
    Proxy(&'static str),
    Error(&'static str),
}

/// Where we differ on purpose.
const DIFFERENCES: [(&str, Ours); 7] = [
    // Go would fail at each request, or dial a host named "http".
    ("proxy with an unknown scheme", Ours::Error("HTTPS_PROXY must begin with http://")),
    ("proxy in quotes", Ours::Error("HTTPS_PROXY must begin with http://")),
    (
        "proxy with a port that is no number",
        Ours::Error("HTTPS_PROXY has a malformed host or port"),
    ),
    // White space that an editor left changes nothing. Go dials nonsense, or bypasses the proxy.
    ("proxy with a trailing space", Ours::Proxy("http://proxy.test:3128")),
    ("proxy with a trailing carriage return", Ours::Proxy("http://proxy.test:3128")),
    // Unicode's tables for host names are too large to carry for this.
    ("NO_PROXY in Unicode and a server in Punycode", Ours::Error("write it in Punycode")),
    // Go takes this scheme in a variable, and kube takes it here.
    ("proxy-url over socks5h", Ours::Proxy("socks5h://kubeconfig.test:1080")),
];

fn choose(server: &str, proxy_url: Option<&str>, env: &HashMap<String, String>) -> Verdict {
    let mut config = Config::new(server.parse().unwrap());
    config.proxy_url = proxy_url.map(|url| url.parse().unwrap());
    match Proxy::choose(&config, &|name| env.get(name).map(Into::into)) {
        Ok(None) => Verdict::Direct(true),
        Ok(Some(proxy)) => Verdict::Proxy(match &proxy.login {
            None => proxy.to_string(),
            Some(Login(login)) => {
                let login = String::from_utf8(login.join(&b':')).unwrap();
                proxy.to_string().replace("://", &format!("://{login}@"))
            }
        }),
        Err(error) => Verdict::Error(error),
    }
}

/// Go's URL as [`choose`] writes it: unescaped, and with the port that Go would dial.
fn written_out(url: &str) -> String {
    let port = match url.parse::<Uri>().unwrap() {
        url if url.port().is_some() => "",
        url if url.scheme_str() == Some("https") => ":443",
        _ => ":80",
    };
    format!("{}{port}", percent_decode_str(url.trim_end_matches('/')).decode_utf8_lossy())
}

#[test]
fn the_proxy_is_the_one_that_client_go_chooses() {
    let cases: Vec<Case> =
        serde_json::from_str(include_str!("../../../tests/vectors/proxies.json")).unwrap();
    assert!(cases.len() >= 30);
    let mut differences = HashMap::from(DIFFERENCES);
    for Case { name, env, server, proxy_url, verdict } in &cases {
        let ours = choose(server, proxy_url.as_deref(), env);
        let as_expected = match (differences.remove(name.as_str()), &ours, verdict) {
            (Some(_), ..) if ours == *verdict => panic!("{name} is no difference"),
            (Some(Ours::Proxy(expected)), Verdict::Proxy(url), _) => url == expected,
            (Some(Ours::Error(expected)), Verdict::Error(text), _) => text.contains(expected),
            (None, Verdict::Proxy(url), Verdict::Proxy(theirs)) => *url == written_out(theirs),
            (None, Verdict::Direct(_), Verdict::Direct(_)) => true,
            (None, Verdict::Error(_), Verdict::Error(_)) => true,
            _ => false,
        };
        assert!(as_expected, "{name}: we say {ours:?}, and client-go {verdict:?}");
    }
    assert!(differences.is_empty(), "not recorded: {:?}", differences.keys());
}

fn with_variable(server: &str, value: &str) -> Verdict {
    choose(server, None, &HashMap::from([("HTTPS_PROXY".into(), value.into())]))
}

#[test]
fn an_unescaped_password_is_never_taken_for_the_host() {
    for password in ["12/hunter2", "hunter#2", "hun?ter2", "hunter 2", "100%", "h:u:n:t:e:r:2:::ü"]
    {
        let url = format!("socks5://me:{password}@proxy.test");
        assert_eq!(with_variable("https://api.test", &url), Verdict::Proxy(format!("{url}:1080")));
    }
}

#[test]
fn a_malformed_variable_is_an_error_without_its_password_unless_it_is_not_needed() {
    for value in [
        "me:hunter2",
        "me:hunter2@",
        "me:hunter2@:3128",
        "me:hunter2@proxy.test:65536",
        "me:hunter2@[::1",
        "me:hunter2@proxy test",
        "hunter2://proxy.test",
    ] {
        let Verdict::Error(text) = with_variable("https://api.test", value) else {
            panic!("{value}")
        };
        assert!(text.starts_with("HTTPS_PROXY ") && !text.contains("hunter2"), "{text}");
        assert_eq!(with_variable("https://127.0.0.1", value), Verdict::Direct(true));
    }
}
