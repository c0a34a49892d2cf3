// The rules of ibv_modify_qp: which transitions exist, and which attributes each takes.

#ifndef SOFTRDMA_QP_ATTRIBUTES_H_
#define SOFTRDMA_QP_ATTRIBUTES_H_

#include <infiniband/verbs.h>

namespace softrdma {

// Returns 0, or the errno value with which the change is refused.
int CheckModification(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, const ibv_qp_attr& attr,
                      int mask);

// Copies the attributes that `mask` names.
void MergeAttributes(const ibv_qp_attr& from, int mask, ibv_qp_attr& into);

// The same request in the form that ibv_create_qp_ex takes.
ibv_qp_init_attr_ex Extend(const ibv_qp_init_attr& attr, ibv_pd* pd);

}  // namespace softrdma

#endif  // SOFTRDMA_QP_ATTRIBUTES_H_
