# pass: ["s_tir.CanonicalizeLoop", {}]
# pass: ["s_tir.LowerInitBlock", {}]
# pass: ["s_tir.ConvertBlocksToOpaque", {}]
# pass: ["s_tir.LowerOpaqueBlock", {}]
# pass: ["tirx.FlattenBuffer", {}]
# pass: ["tirx.VectorizeLoop", {}]
# pass: ["tirx.MakePackedAPI", {}]
# pass: ["tirx.LowerTVMBuiltin", {}]
# pass: ["tirx.LowerIntrin", {}]

@T.prim_func(s_tir=True)
def main(T_divide: T.Buffer((1, 1, 1), 'float32')):
    T.func_attr({'tirx.noalias': True})
    if T.Cast('bool', T.float32(-1.0)):
        T_divide[T.int64(0), T.int64(0), T.int64(0)] = T.float32(0.0)
