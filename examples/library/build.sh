#!/bin/sh
# Goes from a sweep to a program, in the current folder. Then run: ./transpose PATH/transpose.cl
set -eu
here=$(dirname "$0")

tiletune tune "$here/job.toml" --budget "${BUDGET:-8}"
tiletune defaults transpose
tiletune export transpose --format c-header -o defaults.h

# A library commits defaults.h. Its CI runs this check, and its build compares the hash.
tiletune verify defaults.h "$here/job.toml" --shape 101x37 --require-config
hash=$(sha256sum < "$here/transpose.cl" | cut -c -64)
${CXX:-c++} -std=c++17 ${CXXFLAGS:-} -I. -DKERNEL_SHA256="\"$hash\"" "$here/main.cpp" \
  -o transpose ${LDLIBS:--lOpenCL}
