//! Spring's listener containers. They run in a Java process, which warms up before it measures.

use std::process::Command;

use crate::child;

pub fn command(class: &str) -> Command {
    let (classes, mut java) = (child::in_bench("target/spring"), Command::new("java"));
    java.args(["-XX:+UseParallelGC", "-Dslf4j.internal.verbosity=ERROR", "-cp"]);
    java.arg(format!("{0}:{0}/*", classes.display())).arg(class);
    java
}
