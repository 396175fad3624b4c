// AOTInductor: a call of a compiled model, and the matrix products that it runs behind the dispatcher's back.
#pragma once

#include "hook/interposition.h"

namespace layerdiff {

// Both take the arguments of the interposed call, and return what `proceed` does.
Word run_compiled_model(const Word* arguments, Word (*proceed)(void*), void* call);
Word run_direct_product(const Word* arguments, Word (*proceed)(void*), void* call);

}  // namespace layerdiff
