//! Deciding which URLs a plugin may request, and which addresses those requests may connect to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use url::Url;

use super::grant::{HostPattern, HttpGrant};

/// The addresses that a request may connect to. The variants are ordered from narrowest to widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// A wildcard matched the host. Whoever controls the name must not be able to point it at an
    /// internal address.
    PublicAddresses,
    /// A grant names the host exactly.
    AnyAddress,
}

/// Returns the widest reach that any grant gives the URL, or `None` if no grant allows it.
pub fn reach(grants: &[HttpGrant], url: &Url) -> Option<Reach> {
    let host = url.host_str()?;
    let reach_for_host = |grant: &HttpGrant| match &grant.host {
        HostPattern::Literal(name) => (name == host).then_some(Reach::AnyAddress),
        HostPattern::EndsWith(ending) => host.ends_with(ending).then_some(Reach::PublicAddresses),
    };
    let matches_scheme_port_and_path = |grant: &&HttpGrant| {
        grant.scheme == url.scheme()
            && grant
                .port
                .is_none_or(|port| Some(port) == url.port_or_known_default())
            && (grant.path.is_empty() || is_under(url.path(), &grant.path))
    };
    grants
        .iter()
        .filter(matches_scheme_port_and_path)
        .filter_map(reach_for_host)
        .max()
}

/// Returns whether some URL is allowed by both grants.
pub fn overlap(one: &HttpGrant, other: &HttpGrant) -> bool {
    use HostPattern::{EndsWith, Literal};
    let share_host = match (&one.host, &other.host) {
        (Literal(one), Literal(other)) => one == other,
        (Literal(name), EndsWith(ending)) | (EndsWith(ending), Literal(name)) => {
            name.ends_with(ending)
        }
        (EndsWith(one), EndsWith(other)) => one.ends_with(other) || other.ends_with(one),
    };
    share_host
        && one.scheme == other.scheme
        && one
            .port
            .zip(other.port)
            .is_none_or(|(one, other)| one == other)
        && (is_under(&one.path, &other.path) || is_under(&other.path, &one.path))
}

/// Returns whether `path` is `prefix`, or lies under it.
///
/// [`Url`] has already resolved plain `..` segments. Some servers also honour a `..` that is next
/// to an escaped slash or before a `;`, so a path with such a segment is refused.
fn is_under(path: &str, prefix: &str) -> bool {
    let has_parent_segment = |rest: &str| {
        let rest = rest
            .to_ascii_lowercase()
            .replace("%2e", ".")
            .replace("%2f", "/")
            .replace("%5c", "/");
        rest.split('/')
            .any(|segment| segment.split(';').next() == Some(".."))
    };
    path.strip_prefix(prefix)
        .is_some_and(|rest| (rest.is_empty() || rest.starts_with('/')) && !has_parent_segment(rest))
}

/// Returns whether the address belongs to the public internet, according to IANA's registries of
/// special addresses.
pub fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let is_special = matches!(
        address.octets(),
        // In order, these ranges are "this network", shared address space, protocol assignments,
        // benchmarking, and multicast together with the reserved range.
        [0, ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] | [224..=255, ..]
    );
    !(is_special
        || address.is_private()
        || address.is_loopback()
        || address.is_link_local()
        || address.is_documentation())
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let is_embedded_v4_public =
        |high: u16, low: u16| is_public_v4((u32::from(high) << 16 | u32::from(low)).into());
    match address.segments() {
        // IPv4-mapped, NAT64 and 6to4 addresses lead to the IPv4 address inside them.
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => is_embedded_v4_public(high, low),
        // These ranges are for protocol assignments, which include Teredo, and for documentation.
        [0x2001, 0..=0x1ff | 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] => false,
        // Of the rest, only the global unicast range is public.
        [first, ..] => (0x2000..=0x3fff).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_must_match_a_grants_scheme_host_port_and_path() {
        use Reach::*;
        let grants = [
            "https://*.Partner.example",
            "https://db.partner.example:8443",
            "http://10.0.0.7:*/v1/x{id}/y?key=1",
            "https://*:444",
        ];
        let grants = grants.map(|grant| grant.parse().unwrap());
        for (url, expected) in [
            ("https://api.partner.example/x?y", Some(PublicAddresses)),
            ("https://a.b.PARTNER.example:443", Some(PublicAddresses)),
            ("https://db.partner.example", Some(PublicAddresses)),
            ("https://db.partner.example:8443", Some(AnyAddress)),
            ("https://anything.example:444", Some(PublicAddresses)),
            ("http://10.0.0.7:9/v1", Some(AnyAddress)),
            ("http://10.0.0.7/v1/a%2Fb", Some(AnyAddress)),
            ("https://partner.example", None),
            ("https://evilpartner.example", None),
            ("https://api.partner.example.evil.example", None),
            ("https://api.partner.example@evil.example", None),
            ("https://evil.example/#.partner.example", None),
            ("http://api.partner.example", None),
            ("https://api.partner.example:8443", None),
            ("http://10.0.0.7/v10", None),
            ("http://10.0.0.7/v1/../admin", None),
            ("http://10.0.0.7/v1/%2E%2e%2fadmin", None),
            ("http://10.0.0.7/v1/..;/admin", None),
        ] {
            assert_eq!(reach(&grants, &url.parse().unwrap()), expected, "{url}");
        }
    }

    #[test]
    fn internal_addresses_are_not_public_however_they_are_written() {
        let internal = "\
            0.0.0.0 127.0.0.1 127.9.9.9 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 \
            169.254.1.1 100.64.0.1 192.0.0.8 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 \
            fc00::1 fd00::2 fec0::1 ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::127.0.0.1 \
            64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1";
        for address in internal.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        let public = "\
            93.184.215.14 172.32.0.1 100.128.0.1 2606:2800::1 ::ffff:93.184.215.14 \
            64:ff9b::5db8:d70e";
        for address in public.split_whitespace() {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }
}
