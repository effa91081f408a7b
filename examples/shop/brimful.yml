# A small shop's background work. `python3 tour.py` starts a server on these settings, and tries each part.
server:
  listen: 127.0.0.1:${SHOP_PORT:-7700}

schedules:
  nightly: # once each night, however many servers run
    cron: "0 2 * * *"
    timezone: Europe/Berlin
    queue: reports
    type: NightlyReport
    body: { kind: sales }

queues:
  reports:
    keep_finished: 7d # finished messages stay to be looked up, with their results
    fair: true # the key is the tenant
    limits: { concurrency_per_key: 1 } # each tenant has one at a time, over all servers
    routes:
      NightlyReport: { exec: [python3, handlers.py] }
      Export: { exec: [python3, handlers.py], timeout: 10m }

  search: # published with a unique key and a delay, so a burst of changes is one run
    keep_finished: 1h
    routes:
      Reindex: { exec: [python3, handlers.py] }

  mail: # a password reset is published as high, and a campaign as low
    keep_finished: 1d
    rate_limit: 10/s
    routes:
      "*": { exec: [echo, '"sent"'] }
