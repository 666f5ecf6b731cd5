"""The most that a run may ask for. Each is far above real use, and is checked before any work is done.

The limits on the shape of a file stand beside the code that reads it. docs/reference/limits.md lists them all.
"""

MAX_REQUESTS = 10_000_000
MAX_TRACE_ROWS = 50_000_000  # that `trace info` sums up at once
MAX_TRACE_FILES = 500  # that are merged; each is held open
MAX_RATE_PER_S = 1e6
MAX_RATE_POINTS = 12_000  # a week by the minute, in a file that still fits the limit on TOML
MAX_SPEED = 1e6  # of a trace's playback; its inverse is the least
MAX_CLASSES = 1000
MAX_TURNS = 1000  # of one session
MAX_RETRIES = 100
MAX_SPEED_M_PER_S = 300
MAX_USERS = 1_000_000
MAX_TOKENS = 10_000_000  # of one prompt or one output
MAX_ATTACHMENT_BYTES = 10**10
MAX_SECONDS = 1e9
MAX_WINDOWS = 1_000_000  # of the time series
MAX_REPLICAS = 1024  # of all servers together, at one time
MAX_REPLICA_STARTS = 20_000
MAX_CONTROL_PERIODS = 2_000_000
MAX_DRAFT_TOKENS = 64
MAX_CANDIDATES = 512
MAX_GRID_POINTS = 101  # in `compute_shares` or `memory_shares`
