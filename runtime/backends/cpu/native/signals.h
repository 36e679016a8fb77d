// Lets Python handle Ctrl-C in the middle of a run.
#pragma once

#include <Python.h>

namespace nncli {

// Runs Python's signal handlers from a thread without the GIL. The result is not 0 if one raised an
// exception, which then stays set.
inline int run_signal_handlers() {
  const PyGILState_STATE state = PyGILState_Ensure();
  const int raised = PyErr_CheckSignals();
  PyGILState_Release(state);
  return raised;
}

}  // namespace nncli
