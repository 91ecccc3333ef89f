//! Each way to deploy, against a kill, an outage and a flaky API server. Without
//! `MFD_TEST_EVERY_FAULT`, each way meets only some of the three, at a write that a fixed seed picks.

use fastrand::Rng;

use super::Shop;
use super::recovery::Recovery;
use super::trap::kill_at_writes;
use crate::support::api_proxy::Fault::{LoseReply, Page, Reset, StoreDown, Throttle};
use crate::support::until;

const SEED: u64 = 1;
const FLAKY_PERCENT: u32 = 15;
const FLAKY_RUNS: u64 = 5;

struct Way {
    shop: fn() -> Shop,
    /// A deploy makes at least this many writes to the cluster.
    writes: usize,
    has_images: bool,
}

/// The push of the claim and the mark comes before most writes, and is the same for every way.
const MARKING_WRITES: usize = 1;

impl Way {
    /// Each fault has a shop of its own.
    fn recovers_from(&self, sample: &[fn(&Self)]) {
        let all: &[fn(&Self)] = &[a_kill, an_outage, a_flaky_server];
        std::thread::scope(|scope| {
            for fault in if is_exhaustive() { all } else { sample } {
                scope.spawn(move || fault(self));
            }
        });
    }

    fn commit(&self, shop: &Shop) -> String {
        if self.has_images {
            shop.space.release_of(&shop.project, "healthy")
        } else {
            shop.project.commit()
        }
    }

    /// Each counts from 1. The sample is one of the cluster's writes, which follow `earlier` others.
    fn points(&self, earlier: usize) -> std::ops::RangeInclusive<usize> {
        if is_exhaustive() {
            return 1..=usize::MAX;
        }
        let point = earlier + Rng::with_seed(SEED).usize(1..=self.writes);
        point..=point
    }
}

fn is_exhaustive() -> bool {
    std::env::var_os("MFD_TEST_EVERY_FAULT").is_some()
}

fn has_met_a_fault(shop: &Shop) -> bool {
    let requests = shop.proxy.requests();
    requests.iter().any(|request| request.fault.is_some())
}

fn a_kill(way: &Way) {
    let shop = (way.shop)();
    let recovery = Recovery::of(&shop);
    let kinds = kill_at_writes(
        &shop,
        way.points(MARKING_WRITES),
        || {
            let commit = way.commit(&shop);
            (shop.mfd("deploy"), commit)
        },
        |killed, commit, _| recovery.check(killed, commit),
    );
    assert_ne!(kinds, "", "no run was killed");
}

/// It begins as a write is carried out, and outlasts the run.
fn an_outage(way: &Way) {
    let shop = (way.shop)();
    let recovery = Recovery::of(&shop);
    let mut outages = 0;
    for nth in way.points(0) {
        let (commit, mut writes) = (way.commit(&shop), 0);
        shop.proxy.spoil(move |request, _| {
            if writes == nth {
                return Some(Reset);
            }
            writes += usize::from(request.verb == "write");
            (writes == nth).then_some(LoseReply)
        });
        let mut run = shop.mfd("deploy --blind-timeout 2").spawn();
        until("the run's end", || {
            if has_met_a_fault(&shop) {
                shop.proxy.drop_watches();
            }
            run.has_ended()
        });
        let run = run.finish();
        if !has_met_a_fault(&shop) {
            break;
        }
        println!("an outage from write {nth}");
        outages += 1;
        recovery.check(&run, &commit);
    }
    assert_ne!(outages, 0);
}

fn a_flaky_server(way: &Way) {
    let shop = (way.shop)();
    let recovery = Recovery::of(&shop);
    let faults = [
        Reset,
        LoseReply,
        Throttle(1),
        StoreDown,
        Page(502),
        Page(503),
    ];
    let mut spoilt_runs = 0;
    for seed in SEED..SEED + if is_exhaustive() { FLAKY_RUNS } else { 1 } {
        let (commit, mut rng) = (way.commit(&shop), Rng::with_seed(seed));
        shop.proxy.spoil(move |_, _| {
            let is_spoilt = rng.u32(..100) < FLAKY_PERCENT;
            rng.choice(faults).filter(|_| is_spoilt)
        });
        let run = shop.mfd("deploy").run();
        println!("a flaky server with seed {seed}");
        spoilt_runs += usize::from(has_met_a_fault(&shop));
        recovery.check(&run, &commit);
    }
    assert_ne!(spoilt_runs, 0);
}

#[test]
#[ignore = "needs the lab"]
fn an_image_recovers() {
    let way = Way {
        shop: || Shop::with_image(0, ""),
        writes: 1,
        has_images: false,
    };
    way.recovers_from(&[a_flaky_server]);
}

#[test]
#[ignore = "needs the lab"]
fn a_release_recovers() {
    let way = Way {
        shop: Shop::with_manifests,
        writes: 5,
        has_images: false,
    };
    way.recovers_from(&[a_flaky_server]);
}

#[test]
#[ignore = "needs the lab"]
fn a_chart_recovers() {
    let way = Way {
        shop: Shop::with_helm,
        writes: 6,
        has_images: false,
    };
    way.recovers_from(&[a_kill, an_outage]);
}

#[test]
#[ignore = "needs the lab"]
fn a_commit_to_the_fleet_recovers() {
    let way = Way {
        shop: Shop::with_git,
        writes: 1,
        has_images: false,
    };
    way.recovers_from(&[a_kill]);
}

#[test]
#[ignore = "needs the lab"]
fn an_app_recovers() {
    let way = Way {
        shop: Shop::with_app,
        writes: 3,
        has_images: true,
    };
    way.recovers_from(&[an_outage]);
}

#[test]
#[ignore = "needs the lab"]
fn a_canary_recovers() {
    let way = Way {
        shop: Shop::with_canary,
        writes: 3,
        has_images: true,
    };
    way.recovers_from(&[a_kill]);
}
