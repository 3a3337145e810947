//! Settings: in the file, on the command line, and through the APIs.

mod alter;
mod describe;
mod file;

use millrace_tests::configs::{BROKER, Resource, TOPIC};

const THIS_BROKER: Resource = (BROKER, "1");
const CITIES: Resource = (TOPIC, "cities");

// Where a value comes from.
const FROM_TOPIC: i8 = 1;
const FROM_THIS_BROKER: i8 = 2;
const FROM_ALL_BROKERS: i8 = 3;
const FROM_FILE: i8 = 4;
const FROM_DEFAULT: i8 = 5;
