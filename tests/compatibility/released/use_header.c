/* Uses every public name of an exported header. */
#include <stdio.h>

#include "defaults.h"

int main(void) {
  const int64_t shape[] = {64, 512};
  tiletune_match match = TILETUNE_MATCH_NONE;
  const tiletune_config *config = tiletune_select("reduction", shape, 2, NULL, NULL, &match);
  if (!config || match != TILETUNE_MATCH_ANY || TILETUNE_MAX_ELEMENTS < 64 * 512) return 1;
  if (TILETUNE_MATCH_NONE != 0 || TILETUNE_MATCH_DEVICE >= TILETUNE_MATCH_ARCHITECTURE) return 2;
  printf("%s\n", config->text);
  for (int i = 0; i < config->count; ++i) {
    const tiletune_value *value = tiletune_get(config, config->values[i].name);
    if ((double)value->integer != value->real) return 3;
    printf("%s=%s\n", value->name, value->text);
  }
  return 0;
}
