# pass: ["s_tir.CanonicalizeLoop", {}]
# pass: ["s_tir.LowerInitBlock", {}]
# pass: ["s_tir.ConvertBlocksToOpaque", {}]
# pass: ["s_tir.LowerOpaqueBlock", {}]
# pass: ["tirx.FlattenBuffer", {}]
# pass: ["tirx.VectorizeLoop", {}]
# pass: ["s_tir.RenormalizeSplitPattern", {}]
# pass: ["tirx.MakePackedAPI", {}]
# pass: ["tirx.LowerTVMBuiltin", {}]
# pass: ["tirx.LowerIntrin", {}]

@T.prim_func(s_tir=True)
def main(lv1: T.Buffer((1, 1, 2, 1, 1), 'float64'), compute: T.Buffer((1, 1, 1, 1, 1), 'float64')):
    T.func_attr({'tirx.noalias': True})
    for i2 in range(T.int64(2)):
        compute[T.int64(0), T.int64(0), T.int64(0), T.int64(0), T.int64(0)] = lv1[T.int64(0), T.int64(0), i2 % T.int64(-3) // T.int64(3) % T.int64(2), T.int64(0), T.int64(0)]
