/* Versions, options, and joins of plain arrays. */
#include "check.h"

static int pairs_are(kw_pairs *pairs, size_t count, const int64_t *left, const int64_t *right) {
  size_t bytes = count * sizeof *left;
  int same = pairs->count == count && !memcmp(pairs->left, left, bytes) && !memcmp(pairs->right, right, bytes);
  kw_pairs_free(pairs);
  kw_pairs_free(pairs);
  return same;
}

static void joins_give_positions(void) {
  kw_pairs pairs;
  kw_options *options = options_for("full");
  OK(kw_options_set_flag(options, "ordered", true));
  OK(kw_join_integers(LEFT_KEYS, 4, RIGHT_KEYS, 3, options, &pairs));
  CHECK(pairs_are(&pairs, 5, (int64_t[]){0, 1, 2, 3, KW_NO_ROW}, (int64_t[]){1, KW_NO_ROW, 0, 0, 2}));

  const char *left[] = {"a", NULL, "", "\xff"}, *right[] = {"\xff", NULL, ""};
  OK(kw_options_set_text(options, "how", "anti"));
  OK(kw_join_strings(left, 4, right, 3, options, &pairs));
  CHECK(pairs_are(&pairs, 2, (int64_t[]){0, 1}, (int64_t[]){KW_NO_ROW, KW_NO_ROW}));
  OK(kw_options_set_json(options, "how", "null"));
  OK(kw_options_set_json(options, "nulls_equal", "[true]"));
  OK(kw_join_strings(left, 4, right, 3, options, &pairs));
  CHECK(pairs_are(&pairs, 3, (int64_t[]){1, 2, 3}, (int64_t[]){1, 2, 0}));

  OK(kw_join_integers(NULL, 0, RIGHT_KEYS, 3, NULL, &pairs));
  CHECK(pairs_are(&pairs, 0, LEFT_KEYS, LEFT_KEYS));
  OK(kw_options_set_text(options, "how", "single"));
  FAILS(KW_DATA, "3", kw_join_integers(RIGHT_KEYS, 3, LEFT_KEYS, 4, options, &pairs));
  kw_options_free(options);
}

static void bad_arguments_are_named(void) {
  kw_pairs pairs;
  kw_options *options = options_for("mark");
  FAILS(KW_INVALID, "mark", kw_join_integers(LEFT_KEYS, 4, RIGHT_KEYS, 3, options, &pairs));
  FAILS(KW_INVALID, "`left` is NULL", kw_join_integers(NULL, 4, RIGHT_KEYS, 3, NULL, &pairs));
  FAILS(KW_INVALID, "`out` is NULL", kw_join_integers(LEFT_KEYS, 4, RIGHT_KEYS, 3, NULL, NULL));
  FAILS(KW_INVALID, "`left` cannot have", kw_join_integers(LEFT_KEYS, (size_t)-1, RIGHT_KEYS, 3, NULL, &pairs));
  const char *names[] = {"k"};
  FAILS(KW_INVALID, "`right` cannot have", kw_join_strings(names, 1, names, (size_t)-1, NULL, &pairs));
  FAILS(KW_INVALID, "`names` cannot have", kw_options_set_names(options, "on", names, (size_t)-1));
  FAILS(KW_INVALID, "did you mean \"threads\"", kw_options_set_number(options, "thread", 1));
  FAILS(KW_INVALID, "option how", kw_options_set_text(options, "how", "sideways"));
  FAILS(KW_INVALID, "option validate", kw_options_set_number(options, "validate", 1));
  FAILS(KW_INVALID, "not UTF-8", kw_options_set_text(options, "on", "\xff"));
  FAILS(KW_INVALID, "`json`", kw_options_set_json(options, "on", "["));
  FAILS(KW_INVALID, "`names` is NULL", kw_options_set_names(options, "on", (const char *[]){NULL}, 1));
  FAILS(KW_INVALID, "`options` is NULL", kw_options_set_flag(NULL, "ordered", true));
  FAILS(KW_INVALID, "`name` is NULL", kw_options_set_flag(options, NULL, true));
  int done = 0;
  FAILS(KW_INVALID, "`reserve` is NULL", kw_options_set_memory_pool(options, NULL, NULL, &done, count_done));
  FAILS(KW_INVALID, "`out` is NULL", kw_waker_new(NULL, &done, count_done, NULL));
  CHECK(done == 2);
  kw_options_free(options);
  kw_options_free(NULL);
  kw_pairs_free(NULL);
  kw_text_free(NULL);
}

int main(void) {
  CHECK(kw_abi_version() == KW_ABI_VERSION && strchr(kw_version(), '.') && !*kw_last_error());
  joins_give_positions();
  bad_arguments_are_named();
  return 0;
}
