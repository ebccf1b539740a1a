// Kernels that run ahead of a timed launch.

// Fills the last-level cache with other data. Reading leaves clean lines. After a copy or a fill,
// the timed kernel would pay for writing each evicted line back.
kernel void evict_cache(global const uint4* zeros, global uint* sink) {
  const uint4 words = zeros[get_global_id(0)];
  const uint bits = words.x | words.y | words.z | words.w;
  // Never true, but the compiler cannot know, so the load stays.
  if (bits) *sink = bits;
}

// Keeps the device busy while the driver hands it the launches that follow. OpenCL C has no clock,
// so this is a chain of dependent steps. `state` is 1, which these steps never turn into 0.
kernel void hold_queue(uint state, uint steps, global uint* sink) {
  for (uint step = 0; step < steps; ++step) {
    state ^= state << 13;
    state ^= state >> 17;
    state ^= state << 5;
  }
  if (!state) *sink = state;
}
