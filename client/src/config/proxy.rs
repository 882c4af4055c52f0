//! Which proxy the environment names for a URL, by the rules of Go's `net/http`.
//!
//! No error quotes a proxy's URL, as that may hold a password. The test kit compiles this file too, so it
//! uses nothing else of its crate.

use std::{ffi::OsString, net::IpAddr};

use http::{
    Uri,
    uri::{Authority, Scheme},
};
use ipnet::IpNet;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};

/// Looks up an environment variable.
pub(crate) type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// The proxy for `url`, in the form that [`parse`] gives.
pub(crate) fn from_variables(url: &Uri, variables: Variables) -> Result<Option<Uri>, String> {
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

    let proxy = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    parse(&proxy).map(Some).map_err(|problem| format!("{name} {problem}"))
}

/// A proxy's URL as `scheme://[user:password@]host:port`, with the user and the password escaped.
pub(crate) fn parse(url: &str) -> Result<Uri, &'static str> {
    const MALFORMED: &str = "has a malformed host or port";
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let scheme = scheme.to_ascii_lowercase();
    let default_port = match &*scheme {
        "http" => 80,
        "https" => 443,
        "socks5" | "socks5h" => 1080,
        _ => return Err("must begin with http://, https://, socks5:// or socks5h://"),
    };
    // At the last `@`, so that no part of an unescaped password is taken for the host, which is logged.
    let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let authority: Authority = authority.parse().map_err(|_| MALFORMED)?;
    let port = match (authority.host(), authority.as_str().strip_prefix(authority.host())) {
        ("", _) => return Err(MALFORMED),
        (_, Some("" | ":")) => default_port,
        _ => authority.port_u16().ok_or(MALFORMED)?,
    };
    let escaped = |text| {
        percent_encode(&Vec::from_iter(percent_decode_str(text)), NON_ALPHANUMERIC).to_string()
    };
    let login = match login.split_once(':').unwrap_or((login, "")) {
        ("", "") => String::new(),
        (user, password) => format!("{}:{}@", escaped(user), escaped(password)),
    };
    format!("{scheme}://{login}{}:{port}", authority.host()).parse().map_err(|_| MALFORMED)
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
