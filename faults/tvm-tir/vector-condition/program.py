# schedule: {"do": "vectorize", "block": "compute", "nth": 0, "loop": -1, "number": -3}
# pass: ["s_tir.CanonicalizeLoop", {}]
# pass: ["s_tir.LowerInitBlock", {}]
# pass: ["s_tir.ConvertBlocksToOpaque", {}]
# pass: ["s_tir.LowerOpaqueBlock", {}]
# pass: ["tirx.FlattenBuffer", {}]
# pass: ["tirx.VectorizeLoop", {}]
# pass: ["s_tir.HoistExpression", {}]
# pass: ["tirx.MakePackedAPI", {}]
# pass: ["tirx.LowerTVMBuiltin", {}]
# pass: ["tirx.LowerIntrin", {}]

@T.prim_func(s_tir=True)
def main(compute: T.Buffer((1, 1, 2, 2), 'int32')):
    T.func_attr({'tirx.noalias': True})
    for i0 in range(T.int64(1)):
        for i1 in range(T.int64(1)):
            for i2 in range(T.int64(2)):
                for i3 in range(T.int64(2)):
                    with T.sblock('compute'):
                        v_i0 = T.axis.spatial(T.int64(1), i0)
                        v_i1 = T.axis.spatial(T.int64(1), i1)
                        v_i2 = T.axis.spatial(T.int64(2), i2)
                        v_i3 = T.axis.spatial(T.int64(2), i3)
                        compute[v_i0, v_i1, v_i2, v_i3] = T.Cast('int32', T.Select(v_i3 == T.int64(0) and T.bool(False), T.uint8(0), T.uint8(0)))
