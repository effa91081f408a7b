//! One suite that every store must pass: its contract, `once`, idempotency keys, pauses, permits and reports.
//!
//! To add a store, call `suite!` with its name and an expression that gives a [`Target`]. End the call with
//! `; with_permits` if the store has permits, and `; with_reports` if it keeps reports.

#![cfg(any(feature = "memory", feature = "sqlite", feature = "redis", feature = "postgres"))]

mod callers;
mod contract;
mod faults;
mod faulty_store;
mod fixture;
mod idempotency;
#[cfg(feature = "memory")]
mod on_memory;
#[cfg(feature = "postgres")]
mod on_postgres;
#[cfg(feature = "redis")]
mod on_redis;
#[cfg(feature = "sqlite")]
mod on_sqlite;
mod other_store;
mod pauses;
mod permits;
mod reports;

use self::fixture::Target;

macro_rules! with_permits {
    ($target:expr) => {
        brimful_testbed::cases!($target;
            permits: [
                each_moment_of_a_rate_is_given_once,
                a_gap_follows_only_moments_that_were_granted,
                a_rate_gives_no_moment_further_behind_than_is_asked,
                a_rate_saves_nothing_up_while_it_is_idle,
                a_spacing_may_be_a_fraction_of_a_microsecond,
                holders_that_race_get_no_more_than_each_limit,
                concurrency_follows_the_contract_s_rule,
                a_holding_is_replaced_and_what_it_keeps_stays_its_own,
                a_request_that_arrives_late_changes_nothing,
                a_holding_ends_with_its_own_lease,
                each_queue_and_name_has_a_limit_of_its_own,
            ]
        );
    };
}

macro_rules! with_reports {
    ($target:expr) => {
        brimful_testbed::cases!($target;
            reports: [each_server_has_one_report_under_each_key, a_report_expires_or_is_removed_and_the_others_stay,]
        );
    };
}

macro_rules! suite {
    ($store:ident, $target:expr $(; $more:ident)*) => {
        suite!($store, $target, wakeups: [a_wakeup_comes_when_an_awaited_claim_ends] $(; $more)*);
    };
    ($store:ident, $target:expr, wakeups: [$($of_bells:ident)?] $(; $more:ident)*) => {
        mod $store {
            use super::*;

            $($more!($target);)*
            brimful_testbed::cases!($target;
                contract: [
                    one_of_many_owners_gets_the_claim,
                    each_call_is_safe_to_repeat,
                    an_expired_claim_is_not_revived,
                    fences_grow_however_a_claim_ends,
                    a_claim_is_no_result,
                    a_listing_has_claims_first_and_takes_its_prefix_as_text,
                    $($of_bells,)?
                ]
                callers: [
                    a_crowd_on_three_servers_shares_the_earliest_caller_s_result,
                    a_result_is_kept_until_it_is_forgotten,
                    a_result_expires,
                    names_keys_and_results_are_kept_as_they_are,
                    different_keys_do_not_wait_for_each_other,
                    a_long_creator_keeps_its_claim,
                    a_wait_has_a_deadline,
                ]
                faults: [
                    each_failure_is_its_own_caller_s_and_the_next_takes_over,
                    a_caller_dropped_as_it_claims_strands_nobody,
                    a_caller_dropped_as_it_creates_strands_nobody,
                    a_stalled_creator_is_succeeded_and_its_result_refused,
                    a_creator_cut_off_from_the_store_is_cancelled,
                    nothing_runs_without_the_store,
                    a_lost_reply_loses_no_result,
                ]
                idempotency: [
                    a_repeat_gives_the_first_id,
                    the_same_key_with_another_message_is_refused,
                    a_crash_between_the_two_steps_loses_nothing,
                ]
                pauses: [
                    a_pause_holds_for_every_server_and_one_group,
                    a_new_consumer_starts_paused,
                ]
            );
        }
    };
}

#[cfg(feature = "memory")]
suite!(memory, Target::new("memory://", ()); with_permits);

#[cfg(feature = "sqlite")]
suite!(sqlite, {
    let folder = tempfile::tempdir().unwrap();
    Target::new(format!("sqlite://{}/store.db", folder.path().display()), folder)
}; with_permits; with_reports);

#[cfg(feature = "redis")]
suite!(redis, {
    let server = brimful_testbed::Redis::start();
    Target::new(server.url(), server)
}; with_permits; with_reports);

#[cfg(feature = "redis")]
suite!(redis_cluster, {
    let cluster = fixture::shared!(brimful_testbed::Cluster, brimful_testbed::Cluster::start());
    Target::new(cluster.url(), cluster)
}; with_permits; with_reports);

#[cfg(feature = "postgres")]
suite!(postgres, Target::new(brimful_testbed::Postgres::database().url(), ()); with_permits; with_reports);

// No notification passes a pooler in transaction mode.
#[cfg(feature = "postgres")]
suite!(pgbouncer, {
    let pooler = brimful_testbed::PgBouncer::start(&brimful_testbed::Postgres::database());
    Target::new(pooler.url(), pooler)
}, wakeups: []; with_permits; with_reports);
