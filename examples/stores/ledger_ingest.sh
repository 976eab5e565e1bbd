#!/bin/sh
# Gives the ledger one snapshot of the call $key, with $output tokens.
# PLANT=1 plants a bug: the latest snapshot wins, and not the one with more tokens.
if [ -n "${PLANT:-}" ]; then
    find ledger -name '*.jsonl' -exec sed -i "/\"key\":\"${key:?}\"/d" {} +
fi
crashgate ledger ingest ledger <<END
{"tool":"codex","key":"${key:?}","at":"2026-10-01T10:00Z","agent":"main","session_id":"s","repository_id":"r","tool_version":null,"model":null,"cwd":null,"git_branch":null,"input":1,"output":${output:?},"cache_read":0,"cache_write":0,"cache_write_1h":null,"reasoning":null}
END
