# Brimful's settings. Every key is optional, and a commented line shows the default.
# ${NAME} and ${NAME:-default} read the environment. Relative paths start from this file's folder.
# SIGHUP makes a running server read this file again.

broker: sqlite://brimful.db
# store: sqlite://brimful.db      # keeps `once` results, idempotency keys, pauses, limits and notifications
# shutdown_timeout: 25s           # how long a drain may take

# server:
#   listen: 127.0.0.1:7700        # any address other than loopback needs `token` too. The dashboard is at /

queues:
  orders:
    group: GROUP # each service needs its own group, since every group gets every message
    unrouted: retry # a type with no route waits for a server that has one; dead: it becomes a dead letter
    # start: earliest             # or latest: where a new group begins
    # concurrency: 64             # handlers running at once; auto: as many as the handler can take
    # prefetch: auto              # messages fetched ahead, to wait for a free handler
    # ack: after                  # acknowledge after the handler; before: at most once
    # lease: 30s                  # how soon a crashed server's messages are delivered again
    # timeout: 5m                 # how long one run of a handler may take
    # ordered: false              # true: messages with the same key run one at a time, in order
    # retry: { attempts: 12, backoff: 1s, max_backoff: 5m }
    # breaker: true               # while a route is unavailable, its messages wait without using up attempts
    # unavailable: route          # key: a 429 holds back only the message's key
    # fair: false                 # true: keys take turns, however many messages each has waiting
    # limits: {}                  # over all servers, such as { rate: 100/s, concurrency_per_key: 4 }
    # keep_finished: 0s           # such as 7d: finished messages stay to be looked up, with their results
    # type_field: type            # the field of a JSON body that chooses the route

    # One route for each type. A type that ends in * is a prefix, as in "Order*", and "*" takes every other type.
    # A route can have its own `timeout`, `retry`, `concurrency`, `rate_limit` and `limits`.
    routes:
      OrderPlaced: { exec: [sh, -c, "cat; echo"] } # prints the message; put your own program here
      # OrderCancelled: { http: "http://127.0.0.1:8080/cancel", timeout: 10s, concurrency: 4 }
      # PageViewed: { http: "http://127.0.0.1:8080/views", batch: { size: 500, wait: 200ms } }
      # Export: { worker: true }
      # "*": { ignore: true }

# Each tick is published once, however many servers run. `brimful check` shows the next ticks.
# schedules:
#   nightly: { cron: "0 2 * * *", timezone: UTC, queue: orders, type: NightlyReport }

# POST /v1/once/NAME/KEY calls your endpoint or program once for each key, and gives every caller that result.
# once:
#   chatroom: { http: "http://127.0.0.1:8080/chatrooms" }
