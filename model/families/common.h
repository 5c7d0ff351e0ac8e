#ifndef ROTE_MODEL_FAMILIES_COMMON_H_
#define ROTE_MODEL_FAMILIES_COMMON_H_

#include "model/families/config.h"
#include "model/spec.h"

namespace rote {

// What absent keys mean in a family.
struct FamilyDefaults {
  int vocab = 0;
  int hidden = 0;
  int ffn = 0;
  int layers = 0;
  int heads = 0;
  int context = 0;
  double norm_epsilon = 0;
  double rope_theta = 0;
  bool tied_embeddings = false;
};

// Reads the keys that all families share. A sum or small multiple of the sizes it returns fits an int.
ModelSpec ReadCommonSpec(const Config& config, const FamilyDefaults& defaults);

}  // namespace rote

#endif  // ROTE_MODEL_FAMILIES_COMMON_H_
