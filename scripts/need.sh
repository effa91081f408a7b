# shellcheck shell=bash

# need PROGRAM DEBIAN_PACKAGE ADVICE: installs a missing program with apt-get, or else prints the advice and exits.
need() {
  command -v "$1" >/dev/null && return
  if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "This needs $3." >&2
    exit 1
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$2"
}

# fetch_jars POM FOLDER: fills the folder with the jars that the POM depends on, unless it has them.
fetch_jars() {
  need javac default-jdk-headless "a JDK, 17 or later"
  cmp -s "$1" "$2/pom.xml" && return
  need mvn maven "Maven: install the package maven"
  rm -rf "$2"
  mvn --quiet --batch-mode --file "$1" dependency:copy-dependencies -DoutputDirectory="$PWD/$2"
  cp "$1" "$2/"
}
