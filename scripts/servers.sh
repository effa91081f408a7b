# shellcheck shell=bash
# Installs the servers and clients that the tests start, if they are missing.

source scripts/need.sh

# SQLite and the TLS library are compiled from C.
need cc build-essential "a C compiler: install build-essential, or Xcode's command line tools"
need openssl openssl "openssl: install the package of that name"

# Debian's redis-server package installs a system service, which the tests do not need. The program itself is in
# redis-tools as redis-check-rdb, and runs as a server when it is called through a link named redis-server.
if [ -z "${BRIMFUL_REDIS_SERVER:-}" ] && ! command -v redis-server >/dev/null; then
  need redis-check-rdb redis-tools "Redis: install redis-server, or name a server in BRIMFUL_REDIS_SERVER"
  mkdir -p target
  ln -sf "$(command -v redis-check-rdb)" target/redis-server
  export BRIMFUL_REDIS_SERVER="$PWD/target/redis-server"
fi
need redis-cli redis-tools "redis-cli: install redis-tools, or Homebrew's redis"

# Debian keeps PostgreSQL's server, and PgBouncer, off an ordinary user's PATH.
PATH="$PATH:/usr/sbin$(printf ':%s' /usr/lib/postgresql/*/bin)"
if [ -z "${BRIMFUL_POSTGRES_BIN:-}" ]; then
  need initdb postgresql "PostgreSQL 13 or later: install postgresql, or name its programs' folder in BRIMFUL_POSTGRES_BIN"
fi
need pgbouncer pgbouncer "PgBouncer: install the package of that name"

source scripts/rabbitmq.sh
fetch_jars crates/brimful-testbed/spring-amqp/pom.xml target/spring-amqp
source scripts/kafka.sh

# The SQS emulator, the third-party clients that the tests use, and the Python linters.
if ! cmp -s scripts/requirements.txt target/python/requirements.txt; then
  need python3 python3-venv "Python 3.11 or later, with its venv module"
  python3 -m venv --clear target/python
  target/python/bin/pip install --quiet --disable-pip-version-check --requirement scripts/requirements.txt
  cp scripts/requirements.txt target/python/
fi

export AWS_EC2_METADATA_DISABLED=true
