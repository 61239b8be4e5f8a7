# pass: ["s_tir.CanonicalizeLoop", {}]
# pass: ["s_tir.LowerInitBlock", {}]
# pass: ["s_tir.ConvertBlocksToOpaque", {}]
# pass: ["s_tir.LowerOpaqueBlock", {}]
# pass: ["tirx.FlattenBuffer", {}]
# pass: ["tirx.VectorizeLoop", {}]
# pass: ["tirx.StorageRewrite", {}]
# pass: ["tirx.MakePackedAPI", {}]
# pass: ["tirx.LowerTVMBuiltin", {}]
# pass: ["tirx.LowerIntrin", {}]

@T.prim_func(s_tir=True)
def main(T_squeeze_intermediate: T.Buffer((), 'float32')):
    T.func_attr({'tirx.noalias': True})
    compute_intermediate = T.alloc_buffer((1, 1), 'float32')
    T_add_intermediate = T.alloc_buffer((1, 1), 'float32')
    compute_intermediate[T.int64(0), T.int64(0)] = T.float32(0.0)
    for r0 in range(T.int64(2)):
        T_add_intermediate[T.int64(0), T.int64(0)] = compute_intermediate[T.int64(0), T.int64(0)] + T.float32(1.0)
    T_squeeze_intermediate[()] = T_add_intermediate[T.int64(0), T.int64(0)]
