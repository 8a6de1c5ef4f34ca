//! Limits how fast each address can try tokens.

use std::{
    collections::{HashMap, HashSet},
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

/// An address gets this many tries at once, and then one in each [`INTERVAL`].
const BURST: u32 = 20;
const INTERVAL: Duration = Duration::from_millis(200);
/// A try whose turn is further off than this is refused at once.
const MAX_WAIT: Duration = Duration::from_secs(5);
/// Beyond this many addresses, all new ones share one limit.
const MAX_ADDRESSES: usize = 10_000;
const SHARED_ADDRESS: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// The recent tries of each address.
#[derive(Default)]
pub struct Throttle {
    /// When each address will have its whole burst again.
    recovered_at: Mutex<HashMap<IpAddr, Instant>>,
    /// Each address with the hash of a right token that it has presented.
    used: Mutex<HashSet<(IpAddr, String)>>,
    warned_at: Mutex<Option<Instant>>,
}

/// When a try is answered.
#[derive(Debug, PartialEq)]
pub enum Turn {
    After(Duration),
    Refused,
}

impl Throttle {
    pub fn take_turn(&self, address: IpAddr) -> Turn {
        let now = Instant::now();
        let mut all = self.recovered_at.lock();
        let mut address = network_of(address);
        if all.len() >= MAX_ADDRESSES && !all.contains_key(&address) {
            all.retain(|_, recovered_at| *recovered_at > now);
            if all.len() >= MAX_ADDRESSES {
                address = SHARED_ADDRESS;
            }
        }
        let recovered_at = all.entry(address).or_insert(now);
        let owed = recovered_at.saturating_duration_since(now) + INTERVAL;
        let wait = owed.saturating_sub(INTERVAL * BURST);
        if wait > MAX_WAIT {
            return Turn::Refused;
        }
        let mut warned_at = self.warned_at.lock();
        if !wait.is_zero() && warned_at.is_none_or(|at| now - at > WARNING_INTERVAL) {
            *warned_at = Some(now);
            tracing::warn!(%address, "slowing an address that has tried \
                 many wrong tokens or sign-ins");
        }
        *recovered_at = now + owed;
        Turn::After(wait)
    }

    pub fn has_used(&self, address: IpAddr, hash: &str) -> bool {
        self.used
            .lock()
            .contains(&(network_of(address), hash.to_owned()))
    }

    pub fn note_used(&self, address: IpAddr, hash: String) {
        let mut used = self.used.lock();
        if used.len() >= MAX_ADDRESSES {
            used.clear();
        }
        used.insert((network_of(address), hash));
    }
}

/// One client of IPv6 has a whole /64 network to choose its addresses from.
fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & (u128::MAX << 64)).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_address_gets_a_burst_then_turns_then_nothing_and_others_are_not_slowed() {
        let throttle = Throttle::default();
        let turn = |address: &str| throttle.take_turn(address.parse().unwrap());

        let turns: Vec<_> = (1..=46).map(|n| turn(&format!("2001:db8::{n}"))).collect();

        assert_eq!(turns[19], Turn::After(Duration::ZERO));
        assert_eq!(turns[20], Turn::After(INTERVAL));
        assert_eq!(turns[44], Turn::After(MAX_WAIT));
        assert_eq!(turns[45], Turn::Refused);
        assert_eq!(turn("2001:db8:1::1"), Turn::After(Duration::ZERO));
        tokio::time::sleep(MAX_WAIT + INTERVAL).await;
        assert_eq!(turn("2001:db8::1"), Turn::After(Duration::ZERO));
    }
}
