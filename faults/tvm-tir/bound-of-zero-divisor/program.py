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
def main(B: T.Buffer((1, 1, 1), 'int64'), Y: T.Buffer((1, 1), 'int64')):
    T.func_attr({'tirx.noalias': True})
    for i in range(2):
        Y[0, 0] = B[T.truncmod(i, T.int32(2)) % -1 * i % -4, 0, 0]
