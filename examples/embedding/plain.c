/* Joins two arrays, with no Arrow library. */
#include <keyweld.h>
#include <stdio.h>

int main(void) {
  const char *orders[] = {"pear", "fig", "plum", "fig"};
  const char *stock[] = {"fig", "pear"};
  const int prices[] = {30, 20};

  kw_pairs pairs;
  if (kw_join_strings(orders, 4, stock, 2, NULL, &pairs) != KW_OK) {
    fprintf(stderr, "%s\n", kw_last_error());
    return 1;
  }
  int total = 0;
  for (size_t i = 0; i < pairs.count; i++) total += prices[pairs.right[i]];
  printf("%zu orders in stock, worth %d\n", pairs.count, total);
  kw_pairs_free(&pairs);
  return 0;
}
