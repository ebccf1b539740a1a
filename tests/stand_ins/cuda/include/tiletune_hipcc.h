// The lighter part of tiletune's header of this name, which keeps a twin's build short.
#include <climits>
#include <cstdint>
#include <limits>
#include <type_traits>

typedef unsigned int uint;
