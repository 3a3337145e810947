//! Black-box tests of `loadgen`, and of the benchmark that drives it.

mod bench;
mod consume;
mod embedded;
mod faults;
mod produce;
mod run;
mod transactions;
