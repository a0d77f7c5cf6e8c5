#!/bin/sh
cd /tmp/nightring-fixtures/work/runs/schedule/night.model && . ./env.sh &&
  exec /tmp/nightring-fixtures/venv/bin/python -P -m nightring.schedule /tmp/nightring-fixtures/work/runs/schedule/night.model "$@" >>schedule.log 2>&1
