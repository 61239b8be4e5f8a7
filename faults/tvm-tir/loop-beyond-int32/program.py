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
def main(T_minimum: T.Buffer((1, 1, 1, 1, 3), 'float32')):
    T.func_attr({'tirx.noalias': True})
    for ax3 in range(T.int64(2147483646), T.int64(2147483650)):
        for ax4 in range(ax3 - T.int64(2147483646), T.int64(3)):
            T_minimum[T.int64(0), T.int64(0), T.int64(0), T.int64(0), ax4] = T.float32(0.0)
