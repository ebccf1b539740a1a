#include <cstdint>
#include <cstdlib>

typedef long ssize_t;
