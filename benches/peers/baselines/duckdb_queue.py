"""Keeps the last raw line of each key, in file order, and prints the seconds that took."""

import os
import sys
import time

import duckdb

# Each line is read as one text column, so that it is copied and not printed anew.
QUERY = """
COPY (
    SELECT line FROM read_csv($source, {dialect}, columns = {{'line': 'VARCHAR'}}, auto_detect = false)
        WITH ORDINALITY AS lines(line, place)
    WHERE place IN (
        SELECT max(place) FROM read_ndjson(
            $source, columns = {{source: 'VARCHAR', model: 'VARCHAR', hour_start: 'VARCHAR'}}
        ) WITH ORDINALITY AS keys(source, model, hour_start, place)
        GROUP BY source, model, hour_start
    )
    ORDER BY place
) TO $target (FORMAT csv, HEADER false, DELIMITER '\t', QUOTE '', ESCAPE '')
""".format(dialect="header = false, delim = '\t', quote = '', escape = ''")


def compact(path: str) -> None:
    duckdb.execute("SET enable_progress_bar = false")
    duckdb.execute(QUERY, {"source": path, "target": path + ".tmp"})
    os.replace(path + ".tmp", path)


started = time.perf_counter()
compact(sys.argv[1])
print(time.perf_counter() - started)
