//! What is particular to PostgreSQL, against real servers.

#![cfg(feature = "postgres")]

mod access;
mod bloat;
mod dead_letters;
mod errors;
mod idle;
mod inbox;
mod locks;
mod lookups;
mod moves;
mod outages;
mod plans;
mod providers;
mod scheduling;
mod support;
mod tracking;
mod transactions;
mod unique;
mod upgrade;
