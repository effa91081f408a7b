# shellcheck shell=bash
# Installs what builds librdkafka, and the jars of Kafka and of Spring's producer, if they are missing.

source scripts/need.sh

need cmake cmake "CMake: install the package of that name"
need pkg-config pkg-config "pkg-config: install the package of that name"
pkg-config --exists openssl || need openssl-headers libssl-dev "OpenSSL's headers: install libssl-dev"
need javac default-jdk-headless "a JDK, 17 or later"

# fetch_jars POM FOLDER
fetch_jars() {
  cmp -s "$1" "$2/pom.xml" && return
  need mvn maven "Maven: install the package maven"
  rm -rf "$2"
  mvn --quiet --batch-mode --file "$1" dependency:copy-dependencies -DoutputDirectory="$PWD/$2"
  cp "$1" "$2/"
}

fetch_jars crates/brimful-testbed/kafka/pom.xml target/kafka
