# pass: ["s_tir.CanonicalizeLoop", {}]
# pass: ["s_tir.LowerInitBlock", {}]
# pass: ["s_tir.ConvertBlocksToOpaque", {}]
# pass: ["s_tir.LowerOpaqueBlock", {}]
# pass: ["tirx.FlattenBuffer", {}]
# pass: ["tirx.VectorizeLoop", {}]
# pass: ["tirx.CommonSubexprElim", {}]
# pass: ["s_tir.HoistExpression", {}]
# pass: ["tirx.MakePackedAPI", {}]
# pass: ["tirx.LowerTVMBuiltin", {}]
# pass: ["tirx.LowerIntrin", {}]

@T.prim_func(s_tir=True)
def main(Y: T.Buffer((1, 1), 'int8'), P: T.Buffer((1, 1), 'int8')):
    T.func_attr({'tirx.noalias': True})
    for a0 in range(2):
        for b0 in range(a0 * 3):
            for j in range(2):
                Y[0, 0] = P[T.if_then_else(a0 * 3 + b0 != 0, T.int32(0), T.int32(0)), 0]
