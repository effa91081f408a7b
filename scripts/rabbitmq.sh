# shellcheck shell=bash
# Installs RabbitMQ if it is missing: version 4 from conda-forge, or else Debian's.

source scripts/need.sh

if [ -z "${BRIMFUL_RABBITMQ_BIN:-}" ] && [ ! -f target/rabbitmq/installed ]; then
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$PWD/target/rabbitmq" --override-channels --channel conda-forge rabbitmq-server=4.2.5
    touch target/rabbitmq/installed
  else
    need /usr/lib/rabbitmq/bin/rabbitmq-server rabbitmq-server \
      "RabbitMQ 4: install micromamba, or name the folder of its scripts in BRIMFUL_RABBITMQ_BIN"
  fi
fi
