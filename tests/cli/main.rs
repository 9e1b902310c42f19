//! Runs the real binary on real stores, as a user does. One test binary keeps linking short.

mod sandbox;

mod bad_input;
mod checkout;
mod cron;
mod deploy;
mod derived;
mod diff;
mod distributed;
mod export;
mod golden;
mod help;
mod hints;
mod history;
mod hub;
mod man_pages;
mod manual;
mod modules;
mod moments;
mod mount;
mod protect;
mod reliability;
mod remote;
mod round_trip;
mod savings;
mod signing;
mod tags;
mod training;
mod vouching;
