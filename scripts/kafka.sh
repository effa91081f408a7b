# shellcheck shell=bash
# Installs what builds librdkafka, and the jars of Kafka and of Spring's producer, if they are missing.

source scripts/need.sh

need cmake cmake "CMake: install the package of that name"
need pkg-config pkg-config "pkg-config: install the package of that name"
pkg-config --exists openssl || need openssl-headers libssl-dev "OpenSSL's headers: install libssl-dev"
fetch_jars crates/brimful-testbed/kafka/pom.xml target/kafka
