//! Which proxy a client uses, by the rules of Go's `net/http`. No error quotes its URL, as that may hold a password.
//!
//! hyper-util's matcher follows curl. It knows neither ports nor `*.` in `NO_PROXY`, sends loopback to the proxy, and
//! silently connects directly if a variable is malformed.

#[cfg(test)]
mod tests;

use std::{ffi::OsString, fmt, net::IpAddr};

use http::{Uri, uri::Scheme};
use ipnet::IpNet;
use kube::Config;

use super::field::{self, Login};

/// Looks up an environment variable.
type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// Displays without its credentials.
pub(crate) struct Proxy {
    /// Has a port, and no credentials.
    pub url: Uri,
    pub login: Option<Login>,
}

impl Proxy {
    /// `proxy_url` holds whatever the variables say. If kube filled it from `HTTPS_PROXY`, that cannot be
    /// told from a kubeconfig's `proxy-url` with the same value, which must not be bypassed.
    pub fn choose(config: &Config, variables: Variables) -> Result<Option<Self>, String> {
        let named = match &config.proxy_url {
            Some(url) => Some(("the kubeconfig's proxy-url", url.to_string())),
            None => from_variables(&config.cluster_url, variables)?,
        };
        let Some((origin, url)) = named else { return Ok(None) };
        Self::parse(&url).map(Some).map_err(|problem| format!("{origin} {problem}"))
    }

    fn parse(url: &str) -> Result<Self, &'static str> {
        const MALFORMED: &str = "has a malformed host or port";
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let default_port = match &*scheme {
            "http" => 80,
            "https" => 443,
            "socks5" | "socks5h" => 1080,
            _ => return Err("must begin with http://, https://, socks5:// or socks5h://"),
        };
        let (login, host) = field::login_and_host(rest).ok_or(MALFORMED)?;
        let url = format!("{scheme}://{}:{}", host.host(), host.port_u16().unwrap_or(default_port));
        Ok(Self { url: url.parse().map_err(|_| MALFORMED)?, login })
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url.to_string().trim_end_matches('/'))
    }
}

/// The name and the value of the variable that gives the proxy for `url`.
fn from_variables(
    url: &Uri,
    variables: Variables,
) -> Result<Option<(&'static str, String)>, String> {
    let first_set = |names: &[&'static str]| {
        names.iter().find_map(|&name| {
            let value = variables(name)?.to_string_lossy().trim().to_owned();
            (!value.is_empty()).then_some((name, value))
        })
    };
    let plain = url.scheme() == Some(&Scheme::HTTP);
    let names = if plain { ["HTTP_PROXY", "http_proxy"] } else { ["HTTPS_PROXY", "https_proxy"] };
    let Some((name, proxy)) = first_set(&names) else { return Ok(None) };
    // A CGI program gets its caller's `Proxy` header in this variable.
    if plain && first_set(&["REQUEST_METHOD"]).is_some() {
        return Err(format!("{name} is not trusted while REQUEST_METHOD is set, as under CGI"));
    }

    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let target = Target {
        name: host.to_ascii_lowercase(),
        address: host.parse().ok().map(|address: IpAddr| address.to_canonical()),
        port: url.port_u16().unwrap_or(if plain { 80 } else { 443 }),
    };
    let (list_name, list) = first_set(&["NO_PROXY", "no_proxy"]).unwrap_or_default();
    if host == "localhost"
        || target.address.is_some_and(|address| address.is_loopback())
        || list.split(',').any(|entry| target.matches(&entry.trim().to_ascii_lowercase()))
        // With TLS, client-go adds a check of its own, which allows leading zeros.
        || (!plain && list.split(',').filter_map(padded_cidr).any(|network| target.is_in(network)))
    {
        return Ok(None);
    }
    if !list.is_ascii() && target.name.contains("xn--") {
        return Err(format!("{list_name} has a name that is not ASCII; write it in Punycode"));
    }
    Ok(Some((name, if proxy.contains("://") { proxy } else { format!("http://{proxy}") })))
}

fn padded_cidr(entry: &str) -> Option<IpNet> {
    let (address, length) = entry.split_once('/')?;
    let octets: Option<Vec<u8>> = address.split('.').map(|octet| octet.parse().ok()).collect();
    IpNet::new(<[u8; 4]>::try_from(octets?).ok()?.into(), length.parse().ok()?).ok()
}

/// What the entries of `NO_PROXY` are compared with. A name is never resolved for that.
struct Target {
    name: String,
    address: Option<IpAddr>,
    port: u16,
}

impl Target {
    /// An entry that makes no sense matches nothing.
    fn matches(&self, entry: &str) -> bool {
        if entry == "*" {
            return true;
        }
        if let Ok(network) = entry.parse::<IpNet>() {
            return self.is_in(network);
        }
        let (host, port) = match entry.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once("]:"),
            None => entry.split_once(':').filter(|(_, port)| !port.contains(':')),
        }
        .unwrap_or((entry, ""));
        if host.is_empty() || !(port.is_empty() || port.parse() == Ok(self.port)) {
            return false;
        }
        if let Some(address) = self.address {
            return host.parse().is_ok_and(|listed: IpAddr| listed.to_canonical() == address);
        }
        match host.strip_prefix("*.").or(host.strip_prefix('.')) {
            Some(domain) => self.is_under(domain),
            None => self.name == host || self.is_under(host),
        }
    }

    fn is_in(&self, network: IpNet) -> bool {
        self.address.is_some_and(|address| network.contains(&address))
    }

    fn is_under(&self, domain: &str) -> bool {
        self.name.strip_suffix(domain).is_some_and(|labels| labels.ends_with('.'))
    }
}
