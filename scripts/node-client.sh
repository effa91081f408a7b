# shellcheck shell=bash
# Builds the Node.js package, whose worker the tests, the campaigns and the benchmark run.

source scripts/need.sh
need npm npm "Node.js 20 or later, with npm"

# npm writes the second file when an installation is complete.
if [ clients/node/package-lock.json -nt clients/node/node_modules/.package-lock.json ]; then
  (cd clients/node && npm ci --no-audit --no-fund --loglevel=error)
fi
(cd clients/node && npm run --silent build)
