/* A thread that has used the library can still end after the host's dlclose. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>

#include <keyweld.h>

static void *use_and_unload(void *succeeded) {
  void *library = dlopen("libkeyweld.so", RTLD_NOW);
  kw_status (*options_new)(kw_options **) = NULL;
  if (library) *(void **)&options_new = dlsym(library, "kw_options_new");
  *(bool *)succeeded = options_new && options_new(NULL) == KW_INVALID && !dlclose(library);
  return NULL;
}

int main(void) {
  pthread_t thread;
  bool succeeded = false;
  if (dlopen("libkeyweld.so", RTLD_NOW | RTLD_NOLOAD)) return 1;
  return pthread_create(&thread, NULL, use_and_unload, &succeeded) || pthread_join(thread, NULL) || !succeeded;
}
