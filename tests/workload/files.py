import csv
import io
import json
from datetime import UTC, datetime

EPOCH = 1_800_000_000


def date(seconds):
    return datetime.fromtimestamp(EPOCH + seconds, UTC).isoformat()


def ns(seconds):
    return EPOCH * 10**9 + int(seconds * 1e9)


def as_csv(records):
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: None for record in records for key in record}))
    writer.writeheader()
    writer.writerows({key: json.dumps(v) if isinstance(v, dict) else v for key, v in row.items()} for row in records)
    return text.getvalue()


def lines(*objects):
    return "\n".join(map(json.dumps, objects))


def listed(trace, *names):
    return [trace.columns[name].tolist() for name in names]
