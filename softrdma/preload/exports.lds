/* No version names: the dynamic linker lets an unversioned symbol stand for any version. */
{
  global: ibv_*; _ibv_*; rdma_*;
  local: *;
};
